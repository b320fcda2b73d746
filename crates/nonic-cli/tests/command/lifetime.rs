use serde_json::json;

use crate::fabric::Fabric;
use crate::support::Expect;

const COMMANDS: [&str; 10] = [
    "status",
    "status --json",
    "down",
    "port down",
    "port up",
    "port lid 5",
    "port pkeys 8001",
    "port manager 5",
    "port subnet 2",
    "device remove",
];

#[track_caller]
fn assert_not_running(fabric: &Fabric) {
    for line in COMMANDS {
        let expected = format!("the fabric {:?} (--link ib) is not running", fabric.name);
        assert!(fabric.nonic(line).fails_with(1).starts_with(&expected), "{line}");
    }
}

#[test]
fn no_command_starts_a_fabric_that_is_not_running() {
    let fabric = Fabric::new();
    assert_not_running(&fabric);
    fabric.nonic("run true").succeeds();
    assert_not_running(&fabric);
}

#[test]
fn the_flags_of_run_pick_the_fabric() {
    let (fabric, other) = (Fabric::up("--link roce"), Fabric::new());
    assert_not_running(&fabric);
    assert!(fabric.nonic("status --net 127.0.0.1").fails_with(1).contains("(--link roce --net 127.0.0.1)"));
    let name = fabric.name.to_uppercase();
    other.nonic(&format!("port --fabric {name} down --link=RoCE")).succeeds();
    assert_eq!(fabric.status("--link roce")["devices"][0]["ports"][0]["state"], "down");
}

#[test]
fn changes_last_from_up_until_down() {
    let fabric = Fabric::up("--devices 2");
    fabric.nonic("port down nonic0").succeeds();
    fabric.nonic("device remove nonic1").succeeds();
    fabric.nonic("up").succeeds();
    drop(fabric.join());
    assert_eq!(fabric.of_each_port("state"), json!(["down"]));
    assert_eq!(fabric.nonic("down").succeeds(), "");
    assert_not_running(&fabric);
    fabric.nonic("up --devices 2").succeeds();
    assert_eq!(fabric.of_each_port("state"), json!(["active", "active"]));
}

#[test]
fn a_fabric_that_is_let_go_runs_on_for_its_programs() {
    let fabric = Fabric::new();
    let device = fabric.join();
    fabric.nonic("port lid 7").succeeds();
    fabric.nonic("up").succeeds();
    assert_eq!(fabric.nonic("down").succeeds(), "The fabric goes on until its 1 program(s) have ended.\n");
    assert_eq!((device.port(1).unwrap().lid.0, &fabric.status("")["kept_up"]), (7, &json!(false)));
}

#[test]
fn a_fabric_ends_with_its_last_program() {
    let fabric = Fabric::new();
    fabric.nonic("demo --ports 2").succeeds();
    assert_not_running(&fabric);
    fabric.nonic("up").succeeds();
    assert_eq!(fabric.of_each_port("counters")[0]["sent_bytes"], 0);
}
