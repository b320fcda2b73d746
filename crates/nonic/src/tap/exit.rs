//! A network delivers a delayed packet though its sender has gone. So a process that ends sends them at once.

use std::sync::atomic::{AtomicBool, Ordering::AcqRel};
use std::sync::{Arc, Weak};

use nonic_os::fork::PerProcess;
use nonic_os::sync::Mutex;

use crate::node::Node;

static NODES: PerProcess<Mutex<Vec<Weak<Node>>>> = PerProcess::new();

pub fn release_at_exit(node: &Arc<Node>) {
    static HAS_HANDLER: AtomicBool = AtomicBool::new(false);
    let mut nodes = NODES.get().lock();
    nodes.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(node));
    nodes.push(Arc::downgrade(node));
    if !HAS_HANDLER.swap(true, AcqRel) {
        // SAFETY: the C library runs the handler at the latest when this code is unloaded.
        unsafe { libc::atexit(release_all) };
    }
}

extern "C" fn release_all() {
    let nodes = NODES.get().try_lock().map(|nodes| nodes.clone()).unwrap_or_default();
    nodes.iter().filter_map(Weak::upgrade).for_each(|node| node.release_all_packets());
}
