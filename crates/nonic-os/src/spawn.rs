//! Starting threads and programs from inside someone else's process, without that process noticing.

use std::cell::Cell;
use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use rustix::io::Errno;

use crate::fork::PerProcess;
use crate::standard_streams;

static OUR_THREADS: PerProcess<AtomicU64> = PerProcess::new();

thread_local!(static IS_OURS: Cell<bool> = const { Cell::new(false) });

/// Starts a thread that no signal is ever delivered to.
pub fn thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, Errno> {
    let builder = std::thread::Builder::new().name(name.into());
    let counted = || {
        IS_OURS.set(true);
        OUR_THREADS.get().fetch_add(1, Relaxed);
        work();
        OUR_THREADS.get().fetch_sub(1, Relaxed);
    };
    with_signals_blocked(|| builder.spawn(counted)).map_err(|error| crate::errno_of(&error))
}

pub(crate) fn is_our_thread() -> bool {
    IS_OURS.get()
}

/// A process whose main thread has called `pthread_exit` ends with its last thread, and ours must
/// not keep it alive. This opens no descriptor, which could take a number that the program wants.
pub fn exit_if_only_ours_remain() {
    // A folder's links are `.`, `..` and one for each subfolder, here the main thread's too.
    const OTHER_LINKS: u64 = 3;
    let has_main_ended =
        std::fs::read_link("/proc/self/exe").is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let are_all_ours = |tasks: Metadata| tasks.nlink() == OTHER_LINKS + OUR_THREADS.get().load(Relaxed);
    if has_main_ended && std::fs::metadata("/proc/self/task").is_ok_and(are_all_ours) {
        // Exit handlers may close the device, and so wait for this thread.
        _ = std::thread::Builder::new().spawn(|| std::process::exit(0));
    }
}

/// Tells the scheduler that this thread runs in short bursts. From Linux 6.12 it then preempts a
/// spinning thread when it wakes, instead of waiting out that thread's slice. It gets no more time.
pub fn ask_for_short_slices() {
    // SAFETY: all zeroes are valid attributes, and both calls are told the struct's size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let is_known =
            libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0) == 0;
        if is_known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// Starts `program` as nobody's child, so that the caller gets no SIGCHLD and its `wait` finds
/// nothing. It inherits only the three standard descriptors, and is to call [`leave_session`] or
/// [`detach`] first.
pub fn orphan(program: &Path, arguments: &[&str]) -> Result<(), Errno> {
    let c_string = |text: &OsStr| CString::new(text.as_bytes()).map_err(|_| Errno::INVAL);
    let words = std::iter::once(program.as_os_str()).chain(arguments.iter().map(OsStr::new));
    let words: Vec<CString> = words.map(c_string).collect::<Result<_, _>>()?;
    // Only what the loader needs is passed on: a preload or a sanitizer is the caller's own affair.
    let search_path = std::env::var_os("LD_LIBRARY_PATH");
    let variable =
        search_path.map(|path| c_string(&[OsStr::new("LD_LIBRARY_PATH="), &path].join(OsStr::new(""))));
    let variable = variable.transpose()?;
    let mut launch = Launch {
        arguments: pointers(&words),
        environment: pointers(variable.as_slice()),
        descriptors: (!can_close_ranges()).then(|| other_descriptors().unwrap_or_default()),
    };

    let mut stack = vec![0u128; 8192];
    let top = stack.as_mut_ptr_range().end.cast();
    // No exit signal is named, so only a wait that asks for such children sees this one.
    let flags = libc::CLONE_VM | libc::CLONE_VFORK;
    let go_between = with_signals_blocked(|| {
        // SAFETY: this thread is suspended until the child ends, so the child has the stack, the
        // launch and this thread's libc state to itself, and no signal handler runs in it.
        let child = unsafe { libc::clone(spawn_and_exit, top, flags, (&raw mut launch).cast()) };
        if child < 0 { Err(crate::last_errno()) } else { Ok(child) }
    })?;
    let mut status = 0;
    // SAFETY: `status` is writable.
    while unsafe { libc::waitpid(go_between, &mut status, libc::__WCLONE) } < 0
        && crate::last_errno() == Errno::INTR
    {}
    match libc::WEXITSTATUS(status) {
        0 => Ok(()),
        errno => Err(Errno::from_raw_os_error(errno)),
    }
}

struct Launch {
    arguments: Vec<*mut c_char>,
    environment: Vec<*mut c_char>,
    /// For a kernel that cannot close a range, as before Linux 5.9.
    descriptors: Option<Vec<c_int>>,
}

fn can_close_ranges() -> bool {
    // SAFETY: no descriptor has this number.
    unsafe { libc::syscall(libc::SYS_close_range, u32::MAX, u32::MAX, 0) == 0 }
}

fn pointers(strings: &[CString]) -> Vec<*mut c_char> {
    strings.iter().map(|string| string.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect()
}

extern "C" fn spawn_and_exit(launch: *mut c_void) -> c_int {
    // SAFETY: `orphan` passes a live `Launch`, whose lists end in null and start with the program.
    // This process has its own copy of the descriptor table, and uses none of them.
    unsafe {
        let Launch { arguments, environment, descriptors } = &*launch.cast::<Launch>();
        // After the exec, these could not be told from those that libraries' initialisers open.
        match descriptors {
            Some(open) => open.iter().for_each(|descriptor| _ = libc::syscall(libc::SYS_close, *descriptor)),
            None => _ = libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0),
        }
        let errno = libc::posix_spawn(
            &mut 0,
            arguments[0],
            ptr::null(),
            ptr::null(),
            arguments.as_ptr(),
            environment.as_ptr(),
        );
        if errno == 0 {
            // Valgrind makes this a copy of the program. After an exit or a `kill` it would report the
            // copy's leaks, and replace its status.
            libc::sigqueue(libc::getpid(), libc::SIGKILL, libc::sigval { sival_ptr: ptr::null_mut() });
        }
        errno
    }
}

/// Those above the standard three.
fn other_descriptors() -> std::io::Result<Vec<c_int>> {
    let listing = standard_streams::avoid(|| std::fs::read_dir("/proc/self/fd"))?;
    let names = listing.flatten().map(|entry| entry.file_name());
    Ok(names.filter_map(|name| name.to_str()?.parse().ok()).filter(|fd| *fd > 2).collect())
}

/// Like [`leave_session`], for a process that [`orphan`] may not have started.
///
/// # Safety
///
/// It closes every descriptor above the standard three, so nothing may own one yet.
pub unsafe fn detach() -> std::io::Result<()> {
    // Where there is no /proc, `orphan` has closed them.
    for descriptor in other_descriptors().unwrap_or_default() {
        // SAFETY: the caller vouches that nothing owns it.
        unsafe { libc::close(descriptor) };
    }
    leave_session()
}

/// Cuts this process loose from the terminal, standard streams, directory and signal state that it inherited.
pub fn leave_session() -> std::io::Result<()> {
    _ = rustix::process::setsid();
    std::env::set_current_dir("/")?;
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?.into_raw_fd();
    // SAFETY: `null` is this function's own, and the calls take no pointer but to a live local. A
    // signal that was pending or ignored was meant for the parent.
    unsafe {
        for stream in 0..=2 {
            libc::dup3(null, stream, 0);
        }
        // If a stream was closed, it has taken that number.
        if null > 2 {
            libc::close(null);
        }
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
            libc::signal(signal, libc::SIG_IGN);
            libc::signal(signal, libc::SIG_DFL);
        }
        let mut none = MaybeUninit::uninit();
        libc::sigemptyset(none.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
    }
    Ok(())
}

pub(crate) fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut previous) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled in before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), previous.as_mut_ptr());
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, previous.as_ptr(), ptr::null_mut());
        result
    }
}

/// Ends the process at once, from any thread and under any lock of ours. What it has printed is not lost,
/// unless another thread keeps standard output locked, perhaps while it waits for us.
pub fn end_process(status: i32) -> ! {
    const MOST_TRIES: usize = 100;
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn ftrylockfile(file: *mut libc::FILE) -> c_int;
    }
    let _no_cancel = crate::cancel::NoCancel::begin();
    // SAFETY: the C library keeps its standard output valid, and no call has any other condition.
    unsafe {
        for _ in 0..MOST_TRIES {
            if ftrylockfile(stdout) == 0 {
                _ = crate::signals::unraised(|| if libc::fflush(stdout) == 0 { Ok(()) } else { Err(()) });
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        libc::_exit(status)
    }
}
