use serde_json::json;

use crate::fabric::Fabric;
use crate::support::Expect;

#[test]
fn the_only_port_needs_no_name() {
    let fabric = Fabric::up("");
    for (line, field, expected) in [
        ("down", "state", json!("down")),
        ("down", "state", json!("down")),
        ("up", "state", json!("active")),
        ("lid 300", "lid", json!(300)),
        ("lid ' 0X1F '", "lid", json!(31)),
        ("pkeys 0xFFFF,0x8001", "pkeys", json!(["0xffff", "0x8001"])),
        ("pkey '7fff, 2'", "pkeys", json!(["0x7fff", "0x0002"])),
        ("manager 0x10", "manager_lid", json!(16)),
        ("sm 3", "manager_lid", json!(3)),
        ("subnet 9", "subnet", json!(9)),
    ] {
        assert_eq!(fabric.nonic(&format!("port {line}")).succeeds(), "");
        assert_eq!(fabric.of_each_port(field), json!([expected]), "{line}");
    }
    fabric.nonic("device remove").succeeds();
    assert_eq!(fabric.status("")["devices"], json!([]));
    assert_eq!(fabric.nonic("port up").fails_with(2), "every device of the fabric has been removed");
}

#[test]
fn a_port_can_be_named_as_other_tools_show_it() {
    let fabric = Fabric::up("--devices 2 --ports 2");
    for name in ["nonic1:2", "nonic1/2", "NONIC1:2", "' nonic1 : 2 '", "mlx5_1:2 --device-name mlx5_0"] {
        fabric.nonic(&format!("port down {name}")).succeeds();
        assert_eq!(fabric.of_each_port("state"), json!(["active", "active", "active", "down"]), "{name}");
        fabric.nonic(&format!("port up {name}")).succeeds();
    }
    fabric.nonic("device remove Nonic0").succeeds();
    fabric.nonic("port lid 2 77").succeeds();
    assert_eq!(fabric.of_each_port("lid"), json!([3, 77]));
    assert_eq!(fabric.status("")["devices"][0]["name"], "nonic1");
}

#[test]
fn a_program_has_the_change_when_the_command_returns() {
    let fabric = Fabric::new();
    let device = fabric.join();
    for (line, is_active) in [("port down", false), ("port up", true)] {
        fabric.nonic(line).succeeds();
        assert_eq!(device.port(1).unwrap().is_active(), is_active);
    }
}

#[test]
fn bad_input_gets_one_line_and_changes_nothing() {
    let fabric = Fabric::up("--devices 2 --ports 2 --lmc 1");
    let before = fabric.status("");
    let too_many =
        format!("port pkeys nonic0:1 {}", (1..=33).map(|key| format!("{key:x},")).collect::<String>());
    for (line, start) in [
        ("port down", "say which port: nonic0:1, nonic0:2, nonic1:1, nonic1:2"),
        ("port down nonic1", "say which port: nonic1:1, nonic1:2"),
        ("port down 2", "say which port: nonic0:2, nonic1:2"),
        ("port down nonic0:3", r#"there is no port "nonic0:3": the fabric has nonic0:1,"#),
        ("port down ''", r#"there is no port """#),
        ("port down 'a\nb'", r#"there is no port "a\nb""#),
        ("port down nonic0:1 nonic0:2", r#"unknown argument "nonic0:2""#),
        ("port dwon", r#"unknown command "dwon": did you mean down?"#),
        ("port", "a command is missing"),
        ("device", "a command is missing"),
        ("port lid", "<LID> is missing"),
        ("port lid nonic0:1", r#"<LID>: "nonic0:1" is not a LID"#),
        ("port lid nonic0:1 65536", r#"<LID>: "65536" is not a LID"#),
        ("port lid nonic0:1 -2", r#"unknown argument "-2""#),
        ("port lid nonic0:1 0", "0x0 is no unicast LID"),
        ("port lid nonic0:1 0xc000", "0xc000 is no unicast LID"),
        ("port lid nonic0:1 33", "with an LMC of 1 a port's LID is a multiple of 2"),
        ("port lid nonic0:1 4", "another port of subnet 1 has LID 4"),
        ("port manager nonic0:1 0", "0x0 is no unicast LID"),
        ("port subnet nonic0:1 0", "there is no subnet 0"),
        ("port pkeys nonic0:1 ffff,0x1ffff", r#"<KEYS>: "0x1ffff" is not a P_Key"#),
        ("port pkeys nonic0:1 0xffff,0x+5", r#"<KEYS>: "0x+5" is not a P_Key"#),
        ("port pkeys nonic0:1 0x", r#"<KEYS>: "0x" is not a P_Key"#),
        ("port pkeys nonic0:1 ,", "a P_Key table holds 1 to 32 keys, not 0"),
        ("port pkeys nonic0:1 ffff,8000", "0x8000 is no P_Key"),
        ("port pkeys nonic0:1 8001,0x8001", "the P_Key 0x8001 is given twice"),
        (&too_many, "a P_Key table holds 1 to 32 keys, not 33"),
        ("device remove", "say which device: nonic0, nonic1"),
        ("device remove nonic2", r#"there is no device "nonic2""#),
    ] {
        let said = fabric.nonic(line).fails_with(2);
        assert!(said.starts_with(start), "{line}: {said}");
    }
    assert_eq!(fabric.status(""), before);
}

#[test]
fn an_ethernet_port_has_no_lid_to_change() {
    let fabric = Fabric::up("--link roce");
    for line in ["port lid 5 --link roce", "port manager 5 --link roce"] {
        assert_eq!(fabric.nonic(line).fails_with(2), "an Ethernet port has no LID and no subnet manager");
    }
}
