//! Hard places that need no privilege. Two processes move checked data in each, on every link.

use std::fs;

use crate::support::background::{Background, new_fabric};
use crate::support::trader::Trader;
use crate::support::{Expect, Sandbox, scenarios};

#[test]
fn no_home_and_no_environment() {
    Trader::new().trades(r#"env -i TMPDIR="$TMPDIR" NONIC_FABRIC=$NONIC_FABRIC "$0" run -- "$@""#);
}

#[test]
fn spaces_and_colons_in_every_path() {
    let trader = Trader::new();
    let copy = r#"mkdir "a b:c" && cp "$0" trader "a b:c" && mkdir -m 700 "a b" "a:b""#;
    trader.sandbox.shell(copy).succeeds();
    for (cache, used) in [("a b", "a b/nonic"), ("a:b", "home/.cache/nonic")] {
        trader.trades(&format!(
            r#"
            export XDG_CACHE_HOME="$PWD/{cache}" TMPDIR="$PWD/a b:c"
            cd "a b:c" && shift
            eval "$(./nonic env --pcap "$NONIC_FABRIC d:e.pcapng")"
            "$PWD/trader" "$@"
            test "$(stat -c %s "$NONIC_FABRIC d:e.pcapng")" -gt 100000
            "#
        ));
        assert!(trader.sandbox.path(used).exists());
    }
}

#[test]
fn one_core() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let core = (0..).find(|core| allowed.is_set(*core)).unwrap();
    Trader::new().trades(&format!(r#"taskset -c {core} "$0" run -- "$@""#));
}

#[test]
fn few_descriptors() {
    let trader = Trader::new();
    trader.trades(r#"ulimit -n 256; "$0" run -- "$@""#);
    for outcome in trader.play(r#""$0" run -- prlimit --nofile=6: "$@""#) {
        assert!(outcome.as_ref().is_err_and(|text| text.contains("raise `ulimit -n`")), "{outcome:?}");
    }
}

#[test]
fn a_filter_on_cross_process_copies() {
    let trader = Trader::new();
    trader.sandbox.compile(include_str!("c/filtered.c"));
    trader.trades(r#"./program refuse "$0" run -- "$@""#);
    trader.trades(r#"./program kill "$0" run --two-copy -- "$@""#);
}

#[test]
fn started_with_its_standard_streams_closed() {
    // The agent inherits that too.
    Trader::new().trades(r#""$0" run -- "$@" <&- >&- 2>&-; echo traded"#);
}

/// A number that one thread holds for a moment passes with another for an open stream, and is then free.
#[test]
fn no_file_has_a_closed_streams_number_even_for_a_moment() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile(
        r#"
        #include <infiniband/verbs.h>
        #include <unistd.h>
        static char page[4096] __attribute__((aligned(4096)));
        int main(void)
        {
            close(0), close(1), close(2);
            struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
            _exit(!ibv_reg_mr(ibv_alloc_pd(context), page, sizeof page, IBV_ACCESS_LOCAL_WRITE));
        }
        "#,
    );
    let script = r#""$0" run -- strace -f -z -b execve -qq -e trace=/^open -o calls "$PROGRAM""#;
    sandbox.shell(script).env("NONIC_FABRIC", new_fabric()).env("PROGRAM", program).succeeds();
    let calls = fs::read_to_string(sandbox.path("calls")).unwrap();
    let low = calls.lines().filter(|call| ["= 0", "= 1", "= 2"].iter().any(|end| call.ends_with(end)));
    // `malloc` reads this one, out of our reach.
    let ours = low.filter(|call| !call.contains("overcommit_memory"));
    let (plugs, files): (Vec<_>, Vec<_>) = ours.partition(|call| call.contains(r#""/","#));
    assert!(!plugs.is_empty() && files.is_empty(), "{files:#?}");
}

#[test]
fn loaded_and_unloaded() {
    let trader = Trader::built_with(&["-shared", "-fPIC"]);
    scenarios::compile(&trader.sandbox, "system/c/unloading.c", &["-Wl,--as-needed"]);
    for outcome in trader.play(r#""$0" run -- ./unloading "$@""#) {
        assert_eq!(outcome, Ok("traded\n".repeat(3)));
    }
}

#[test]
fn address_and_leak_sanitizers() {
    let trader = Trader::built_with(&["-fsanitize=address"]);
    trader.trades(r#"ASAN_OPTIONS=detect_leaks=1 "$0" run -- "$@""#);
}

/// Only on one host, since translating an unoptimised library takes seconds.
#[test]
fn valgrind() {
    let trader = Trader::new();
    // Where only half the crates are optimised, this compares a whole `Result`, padding and all.
    fs::write(trader.sandbox.path("padding"), "{\npadding\nMemcheck:Cond\nfun:*ret_owned_fd*\n}\n").unwrap();
    // Rust's hash tables point into the middle of their blocks, which counts as "possibly lost".
    let script = r#""$0" run -- valgrind -q --read-inline-info=no --suppressions=padding --error-exitcode=9 \
        --leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite "$@""#;
    assert_eq!(trader.start(0, script).finish().as_deref(), Ok("traded\n"));
}

#[test]
fn gdb_stops_at_a_breakpoint_and_at_no_signal() {
    let trader = Trader::new();
    let commands = "set breakpoint pending on\ntbreak ibv_ack_cq_events\nrun\nshell sleep 0.3\ncontinue\n";
    fs::write(trader.sandbox.path("commands"), commands).unwrap();
    for outcome in trader.play(r#""$0" run -- gdb -nx -batch -readnever -x commands --args "$@""#) {
        let proofs = ["hit Temporary breakpoint 1", "\ntraded\n", "exited normally"];
        let is_clean = |text: &String| proofs.iter().all(|proof| text.contains(proof));
        assert!(outcome.as_ref().is_ok_and(is_clean), "{outcome:?}");
    }
}

#[test]
fn a_program_that_is_slow_to_close_its_device_does_not_miss_its_agent() {
    let sandbox = Sandbox::new();
    // The closing thread stalls as it wakes each of the others, for several of the agent's rounds.
    let script = r#""$0" run -- strace -o calls -e inject=futex:delay_exit=400ms ibv_devinfo >/dev/null"#;
    let outcome = Background::start(sandbox.shell(script).env("NONIC_FABRIC", new_fabric())).finish();
    assert_eq!(outcome.as_deref(), Ok(""));
    assert!(fs::read_to_string(sandbox.path("calls")).unwrap().contains("(DELAYED)"));
}

#[test]
fn doctor_names_what_is_unusual() {
    let sandbox = Sandbox::new();
    for (script, finding) in [
        ("ulimit -n 256", "note  a process may have only 256 descriptors\n"),
        ("unset HOME XDG_CACHE_HOME", "another user can put a library there. Set XDG_CACHE_HOME"),
        ("XDG_CACHE_HOME=$PWD/a:b", "a:b/nonic\": LD_LIBRARY_PATH cannot carry"),
    ] {
        let mut command = sandbox.shell(&format!(r#"{script}; "$0" doctor"#));
        let text = Background::start(command.env("NONIC_FABRIC", new_fabric())).finish().unwrap();
        assert!(text.contains(finding), "{script}: {text}");
    }
}
