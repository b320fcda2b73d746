//! rsockets, as a translation to and from the device's sockets.

mod address;
mod life;
mod options;
mod poll;
mod transfer;
mod waiting;

use std::sync::atomic::{AtomicBool, Ordering};

use nonic::raw::rsocket::Stack;
use nonic_os::fork::PerProcess;
use nonic_os::sync::Mutex;

use self::waiting::alone;
use crate::entry::{Errno, guard};
use crate::verbs::device_list;

static STACK: PerProcess<Mutex<Option<&'static Stack>>> = PerProcess::new();
static WAS_STARTED: AtomicBool = AtomicBool::new(false);

/// This runs after the program's own exit handlers, which may still use its sockets.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = finish;

fn stack() -> Result<&'static Stack, Errno> {
    let mut stack = STACK.get().lock();
    if let Some(started) = *stack {
        return Ok(started);
    }
    let first = *device_list::present()?.first().ok_or(Errno::NODEV)?;
    let started = Stack::start(device_list::open(device_list::pointer_to(first)?)?)?;
    WAS_STARTED.store(true, Ordering::Relaxed);
    Ok(stack.insert(started))
}

/// Socket programs write and exit, and trust the kernel with the rest.
extern "C" fn finish() {
    if WAS_STARTED.load(Ordering::Relaxed) {
        _ = guard(|| {
            alone(|| {
                let stack = *STACK.get().lock();
                stack.map(Stack::finish).ok_or(Errno::NODEV)
            })
        });
    }
}
