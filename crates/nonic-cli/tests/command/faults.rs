use std::fs;

use crate::fabric::Fabric;
use crate::support::background::{Background, new_fabric};
use crate::support::{Expect, Sandbox};

#[test]
fn a_run_passes_on_one_specification_and_says_which_seed_it_chose() {
    let sandbox = Sandbox::new();
    let show = |flags: &[&str]| sandbox.nonic(&[&["run"], flags, &["printenv", "NONIC_FAULT"]].concat());
    assert_eq!(show(&["--fault", " Drop = 0.02 ", "--fault=SEED=3"]).succeeds(), "drop=2%,seed=3\n");
    assert_eq!(show(&[]).env("NONIC_FAULT", "delay 5 ms").succeeds(), "delay=5ms\n");

    let output = show(&["--fault", "drop=2%"]).output().unwrap();
    let [passed, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let seed = passed.trim().strip_prefix("drop=2%,").unwrap();
    assert_eq!(said, format!("nonic: the faults have {seed}: add that to repeat them\n"));
}

#[test]
fn a_bad_specification_is_refused_with_the_nearest_that_is_valid() {
    let sandbox = Sandbox::new();
    let line = sandbox.nonic(&["run", "--fault", "drop=1%,reoder=2%", "true"]).fails_with(2);
    assert_eq!(line, r#"--fault: "reoder" is not a fault: the nearest is reorder"#);
    let line = sandbox.run("true").env("NONIC_FAULT", "drop=150%").fails_with(2);
    assert_eq!(line, r#"NONIC_FAULT: "150%" is not a chance: the nearest is 100%"#);
    let line = sandbox.nonic(&["fault", "fail=\x1b[2Jsend"]).fails_with(2);
    assert!(line.starts_with(r#""\u{1b}[2jsend" is not a request"#), "{line}");
}

#[test]
fn the_faults_of_a_running_fabric_are_shown_and_replaced() {
    let fabric = Fabric::up("");
    assert_eq!(fabric.nonic("fault").succeeds(), "fabric: off\n");
    fabric.nonic("fault delay = 5 ms fail=connect:ENETDOWN").succeeds();
    fabric.nonic("fault delay=5").fails_with(2);
    assert_eq!(fabric.nonic("fault").succeeds(), "fabric: delay=5ms,fail=rdma_connect:ENETDOWN\n");
    assert!(fabric.nonic("fault --pid 1 off").fails_with(2).contains("has the process ID 1"));
    fabric.nonic("fault fail=rdma_listen").succeeds();
    let text = Background::start(&mut fabric.nonic("demo")).finish().unwrap_err();
    assert!(text.contains("the fault fail=rdma_listen:EADDRINUSE was injected"), "{text}");
    fabric.nonic("fault off").succeeds();
    assert_eq!(fabric.nonic("fault").succeeds(), "fabric: off\n");

    let line = Sandbox::new().nonic(&["fault", "--fabric", &new_fabric(), "off"]).fails_with(1);
    assert!(line.contains("is not running"), "{line}");
}

#[test]
fn a_captures_name_stays_the_same_file_in_any_folder() {
    let sandbox = Sandbox::new();
    let folder = sandbox.folder("50%p off", 0o700);
    let mut command = sandbox.nonic(&["run", "--pcap", "$(a) %p.pcapng", "printenv", "NONIC_PCAP"]);
    assert_eq!(command.current_dir(&folder).printed_path(), sandbox.path("50%%p off/$(a) %p.pcapng"));
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}

#[test]
fn a_capture_that_cannot_be_made_is_refused_before_the_program_starts() {
    let sandbox = Sandbox::new();
    sandbox.command("mkfifo").arg("pipe").succeeds();
    fs::write(sandbox.path("program"), "#!/bin/sh").unwrap();
    for (name, cause) in [
        ("program", "is not a nonic capture"),
        ("absent/a", "No such file"),
        ("absent/%p", "No such file"),
        ("home", "Is a directory"),
        ("pipe", "is a pipe"),
    ] {
        let line = sandbox.nonic(&["run", "--pcap", name, "echo"]).fails_with(2);
        assert!(line.contains(cause), "{line}");
    }
    assert_eq!(fs::read(sandbox.path("program")).unwrap(), b"#!/bin/sh");
}
