//! The cache folder's rules where it takes root to set the scene.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;

use crate::NOBODY;
use crate::support::{Expect, NONIC, Sandbox};

#[test]
fn a_lone_copy_works_for_nobody() {
    let sandbox = Sandbox::new();
    sandbox.shell(r#"install -m 755 "$0" nonic"#).succeeds();
    let run_as_nobody = |program: &[&str]| {
        let mut command = sandbox.command(sandbox.path("nonic"));
        command.uid(NOBODY).gid(NOBODY).args(["run", "--"]).args(program);
        command.env("PATH", format!("{}:/usr/bin:/bin", sandbox.path("home").display()));
        command
    };
    let folder = run_as_nobody(&["printenv", "LD_LIBRARY_PATH"]).printed_path();
    assert!(folder.starts_with(sandbox.path("tmp/nonic-65534")), "{folder:?}");
    let loaded = run_as_nobody(&["ldd", "/usr/bin/ib_write_bw"]).succeeds();
    assert!(loaded.contains(folder.to_str().unwrap()) && !loaded.contains("not found"), "{loaded}");
    // A closed folder on PATH does not turn "missing" into "not executable".
    run_as_nobody(&["no-such-program"]).fails_with(127);
}

#[test]
fn another_users_folders_are_refused_and_left_alone() {
    let sandbox = Sandbox::new();
    for folder in [sandbox.path("home"), sandbox.folder("tmp/nonic-0", 0o700)] {
        chown(folder, Some(NOBODY), None).unwrap();
    }
    let line = sandbox.run("true").env_remove("XDG_CACHE_HOME").fails_with(125);
    assert_eq!(line.matches("another user owns").count(), 2, "{line}");
    assert!(!sandbox.path("home/.cache").exists());
}

#[test]
fn a_noexec_cache_is_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.folder("cache", 0o700);
    let script = r#"mount -t tmpfs -o noexec,mode=700 none cache && "$0" run -- printenv LD_LIBRARY_PATH"#;
    let folder = sandbox.command("unshare").args(["-rm", "sh", "-c", script, NONIC]).printed_path();
    assert!(folder.starts_with(sandbox.path("home")), "{folder:?}");
}
