//! Whether opening a device lifts Yama's restriction. No call reads that back, so a filter traps it.

use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};
use nonic::DeviceOptions;

static CALLS: AtomicUsize = AtomicUsize::new(0);

#[test]
fn a_private_fabric_can_leave_the_ptrace_restriction_alone() {
    let calls = |variable| {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command.args(["ptracer::report_calls", "--exact", "--ignored", "--nocapture"]);
        let output = command.env_clear().env("NONIC_NO_PTRACER", variable).output().unwrap();
        String::from_utf8(output.stderr).unwrap()
    };
    assert_eq!([calls(""), calls("1")], ["[1, 0, 1]", "[0, 0, 1]"]);
}

#[test]
#[ignore = "the other test runs it, as a process"]
fn report_calls() {
    trap_calls();
    let private = DeviceOptions::private;
    let calls = [private(), private().no_ptracer(true), private().no_ptracer(false)].map(|options| {
        options.open().unwrap();
        CALLS.swap(0, Ordering::SeqCst)
    });
    eprint!("{calls:?}");
}

fn trap_calls() {
    extern "C" fn count(_signal: libc::c_int) {
        CALLS.fetch_add(1, Ordering::SeqCst);
    }
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0);
    let mut steps = [
        load(std::mem::offset_of!(libc::seccomp_data, nr)),
        step(BPF_JMP | BPF_JEQ, libc::SYS_prctl as u32, 3),
        load(std::mem::offset_of!(libc::seccomp_data, args)),
        step(BPF_JMP | BPF_JEQ, libc::PR_SET_PTRACER as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_TRAP, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the handler only counts, and the filter outlives the call that copies it.
    unsafe {
        libc::signal(libc::SIGSYS, count as *const () as libc::sighandler_t);
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64), 0);
        assert_eq!(
            libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &raw const filter),
            0
        );
    }
}
