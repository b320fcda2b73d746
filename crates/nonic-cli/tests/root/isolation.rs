//! Programs with no privilege, and programs that cannot see each other.

use crate::NOBODY;
use crate::support::background::Background;
use crate::support::scenarios::{DEFAULT, pass};
use crate::support::{Expect, Sandbox};

/// The default fabric and perftest's default port are free in a new network namespace.
#[test]
fn nobody_runs_perftest_with_no_locked_memory_from_a_lone_copy() {
    let sandbox = Sandbox::new();
    sandbox.shell(r#"install -m 755 "$0" nonic"#).succeeds();
    let as_nobody =
        format!(r#"ip link set lo up && exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups "$@""#);
    let script = r#"
        ulimit -l 0
        ./nonic run -- ib_write_bw -F &
        until ss -Hlnt | grep -q :18515; do kill -0 $!; sleep 0.05; done
        ./nonic run -- ib_write_bw -F 127.0.0.1
        wait $!
    "#;
    let mut command = sandbox.command("unshare");
    command.args(["--net", "sh", "-c", &as_nobody, "sh", "sh", "-ec", script]);
    let text = Background::start(&mut command).finish().unwrap_or_else(|text| panic!("{text}"));
    let is_result = |line: &&str| line.split_whitespace().take(2).eq(["65536", "5000"]);
    assert_eq!(text.lines().filter(is_result).count(), 2, "{text}");
    assert!(!text.contains("nonic: "), "{text}");
}

#[test]
fn pid_namespace() {
    pass("root/c/pid_namespace.c", DEFAULT);
}
