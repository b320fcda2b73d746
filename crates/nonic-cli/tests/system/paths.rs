//! What programs find under `/sys` and `/dev`.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use crate::support::background::{Background, new_fabric};
use crate::support::{Expect, NONIC, Sandbox, set_mode};

#[test]
fn libc_calls() {
    let (sandbox, tests) = (Sandbox::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests"));
    let headers = tests.join("support/c");
    let flags = ["-fexceptions", "-Wl,--as-needed", "-I", headers.to_str().unwrap()];
    let program = sandbox.compile_file(&tests.join("system/c/paths.c"), &flags);
    let scenarios = sandbox.command(&program).succeeds();
    assert!(!scenarios.is_empty());
    for scenario in scenarios.lines() {
        let mut command = sandbox.run(&program);
        command.args(scenario.split(' ')).env("NONIC_FABRIC", new_fabric());
        assert_eq!(Background::start(&mut command).finish(), Ok(String::new()), "{scenario}");
    }
}

#[test]
fn everyday_tools_find_the_device() {
    let sandbox = Sandbox::new();
    for (script, expected) in [
        (
            "ls /sys/class/infiniband /sys/class/infiniband_verbs | xargs",
            "/sys/class/infiniband: nonic0 /sys/class/infiniband_verbs: abi_version uverbs0",
        ),
        ("ls -lR /sys/class/infiniband /dev/infiniband | grep -c '^crw-rw-rw-'", "2"),
        ("cat /sys/class/infiniband/*/ports/*/rate", "100 Gb/sec (4X EDR)"),
        ("find /sys/class/infiniband -name state -type f", "/sys/class/infiniband/nonic0/ports/1/state"),
        ("grep -rl LinkUp /sys/class/infiniband/", "/sys/class/infiniband/nonic0/ports/1/phys_state"),
        ("readlink -f //sys/class/./infiniband/nonic0/", "/sys/class/infiniband/nonic0"),
        ("test -c /dev/infiniband/uverbs0 && stat -c %F /dev/infiniband/rdma_cm", "character special file"),
        (
            "cd /sys/class/infiniband/nonic0 && env pwd -P && cat node_type",
            "/sys/class/infiniband/nonic0\n1: CA",
        ),
        ("test -e /sys/class/infiniband_mad || echo absent", "absent"),
        ("ip -4 address show $(ls /sys/class/infiniband/nonic0/device/net) | grep -om1 inet", "inet"),
        ("ibstat | grep State", "State: Active"),
        ("ibstatus | grep -o 4:.ACTIVE", "4: ACTIVE"),
        (r#"python3 -c "import glob; print(*glob.glob('/dev/infiniband/u*'))""#, "/dev/infiniband/uverbs0"),
    ] {
        for shell in ["sh", "bash"] {
            assert_eq!(in_shell(&sandbox, shell, script).succeeds().trim(), expected, "{shell}: {script}");
        }
    }
}

#[test]
fn attributes_agree_with_the_verbs() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile(include_str!("c/attributes.c"));
    for link in ["ib", "roce"] {
        let mut command = sandbox.nonic(&["run", "--link", link, "--fabric", &new_fabric()]);
        command.args(["--devices=2", "--ports=2", "--"]).arg(&program);
        assert_eq!(command.succeeds(), "nonic0 has 2\nnonic1 has 2\n");
    }
}

#[test]
fn state_and_counters_are_live_even_from_inside_the_folder() {
    let script = r#"
        "$0" up >/dev/null
        trap '"$0" down >/dev/null' EXIT
        cd /sys/class/infiniband/nonic0/ports/1
        cat state counters/port_xmit_data
        "$0" demo >/dev/null
        read words <counters/port_xmit_data
        test "$words" -gt 1000 && cat counters/port_rcv_packets | grep -c '^[1-9]'
        "$0" port down >/dev/null
        cat state
    "#;
    assert_eq!(in_shell(&Sandbox::new(), "sh", script).succeeds(), "4: ACTIVE\n0\n1\n1: DOWN\n");
}

#[test]
fn a_removed_device_goes_even_from_under_a_reader() {
    let script = r#"
        "$0" up --devices 2 >/dev/null
        trap '"$0" down >/dev/null' EXIT
        echo $(ls /sys/class/infiniband) $(ls /dev/infiniband)
        exec 3</sys/class/infiniband/nonic0/node_type
        "$0" device remove nonic0 >/dev/null
        echo $(ls /sys/class/infiniband) $(ls /dev/infiniband)
        read -u 3 2>&1 | grep -o "No such device"
    "#;
    let expected = "nonic0 nonic1 rdma_cm uverbs0 uverbs1\nnonic1 rdma_cm uverbs1\nNo such device\n";
    assert_eq!(in_shell(&Sandbox::new(), "bash", script).succeeds(), expected);
}

#[test]
fn each_program_sees_the_devices_of_its_own_settings() {
    let script = r#"
        ls /sys/class/infiniband
        "$0" run --device-name mlx5_0 -- ls /sys/class/infiniband
        env NONIC_NO_PATHS=1 test -e /sys/class/infiniband/nonic0 || echo off
        env NONIC_LINK=bad test -e /sys/class/infiniband/nonic0 || echo none
    "#;
    assert_eq!(in_shell(&Sandbox::new(), "sh", script).succeeds(), "nonic0\nmlx5_0\noff\nnone\n");
}

#[test]
fn trees_are_private_and_old_ones_go() {
    let sandbox = Sandbox::new();
    let look = || in_shell(&sandbox, "sh", "ls /dev/infiniband").succeeds();
    (0..12).for_each(|_| _ = look());
    let home = entries(&sandbox.path("tmp")).remove(0);
    assert_eq!((fs::metadata(&home).unwrap().mode() & 0o777, entries(&home).len()), (0o700, 12));
    for tree in entries(&home) {
        File::open(tree).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    look();
    let kept = entries(&home);
    assert_eq!(kept.len(), 8);

    set_mode(&home, 0o777);
    assert!(look().contains("uverbs0"));
    assert_eq!(entries(&home), kept);
}

#[test]
fn address_sanitizer_starts_and_still_finds_faults() {
    let sandbox = Sandbox::new();
    let source = r#"
        #include <stdlib.h>
        #include <unistd.h>
        int main(int count, char **words) {
            volatile char *block = malloc(1);
            return access("/dev/infiniband/uverbs0", W_OK) ? 2 : block[count];
        }
    "#;
    fs::write(sandbox.path("faulty.c"), source).unwrap();
    let program = sandbox.compile_file(&sandbox.path("faulty.c"), &["-fsanitize=address", "-w"]);
    let report = String::from_utf8(sandbox.run(program).output().unwrap().stderr).unwrap();
    assert!(report.contains("heap-buffer-overflow"), "{report}");
}

#[test]
fn the_preload_needs_only_libc_and_cannot_panic() {
    let sandbox = Sandbox::new();
    let mut readelf = sandbox.command("readelf");
    let text = readelf
        .args(["-Wd", "--dyn-syms"])
        .arg(sandbox.library_folder().join("libnonic-paths.so"))
        .succeeds();
    let mut needed = text.lines().filter(|line| line.contains("(NEEDED)"));
    assert!(needed.all(|line| line.contains("[libc.so") || line.contains("[libdl.so")), "{text}");
    assert!(text.contains(" dlsym") && !text.contains(" abort") && !text.contains(" malloc"), "{text}");
}

/// A script on a fabric of its own, in which `$0` is the nonic executable.
fn in_shell(sandbox: &Sandbox, shell: &str, script: &str) -> Command {
    sandbox.nonic(&["run", "--fabric", &new_fabric(), "--", shell, "-ec", script, NONIC])
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}
