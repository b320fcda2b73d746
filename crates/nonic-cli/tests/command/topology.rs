use serde_json::json;

use crate::fabric::Fabric;
use crate::support::Expect;

#[test]
fn subnets_are_a_count_or_a_list_however_it_is_spaced() {
    for (flags, expected) in [
        ("--devices 2 --ports 2", [1, 1, 1, 1]),
        ("--devices=2 --ports=2 --subnets=2", [1, 2, 1, 2]),
        ("--ports 4 --subnets 3", [1, 2, 3, 1]),
        ("--devices 4 --subnets 1,1,2,7", [1, 1, 2, 7]),
        ("--devices ' 04 ' --subnets '2, 1, 1, 2,'", [2, 1, 1, 2]),
        ("--devices 3 --devices 4 --subnets '1 1 2 2'", [1, 1, 2, 2]),
    ] {
        assert_eq!(Fabric::up(flags).of_each_port("subnet"), json!(expected), "{flags}");
    }
}

#[test]
fn variables_shape_a_fabric_and_flags_override_them() {
    let fabric = Fabric::new();
    let variables =
        [("NONIC_DEVICES", " 2\r"), ("NONIC_PORTS", "8"), ("NONIC_LMC", "3"), ("NONIC_SUBNETS", "")];
    fabric.nonic("up --ports 1").envs(variables).succeeds();
    assert_eq!(fabric.of_each_port("lid"), json!([8, 16]));
}

#[test]
fn run_hands_the_topology_to_its_program() {
    let line = "run --devices 2 --ports 1 --lmc 3 --subnets '2 1' -- printenv NONIC_DEVICES NONIC_PORTS NONIC_LMC NONIC_SUBNETS";
    assert_eq!(Fabric::new().nonic(line).succeeds(), "2\n1\n3\n2,1\n");
}

#[test]
fn an_impossible_topology_gets_one_line_from_every_command() {
    let fabric = Fabric::new();
    for (flags, expected) in [
        ("--devices 0", "there can be 1 to 16 devices, not 0"),
        ("--devices 17", "there can be 1 to 16 devices, not 17"),
        ("--devices -1", r#"--devices: "-1" is not a whole number below 256"#),
        ("--ports two", r#"--ports: "two" is not a whole number below 256"#),
        ("--devices 16 --ports 200", "there can be 1 to 8 ports on a device, not 200"),
        ("--lmc 8", "there can be 0 to 7 LMC bits, not 8"),
        ("--lmc 1 --link roce", "an Ethernet port has no LIDs"),
        ("--subnets 0", "there can be 1 to 128 subnets, not 0"),
        ("--subnets a,b", r#"--subnets: "a,b" is not a count of subnets"#),
        ("--ports 2 --subnets 1,129", "there is no subnet 129"),
        ("--devices 1 --ports 2 --subnets 3", "3 subnets cannot be made of 2 port(s)"),
        ("--devices 1 --ports 2 --subnets 1,2,1", "--subnets names 3 subnets"),
    ] {
        for command in ["run FLAGS -- echo ran", "env FLAGS", "demo FLAGS", "up FLAGS", "status FLAGS"] {
            let line = fabric.nonic(&command.replace("FLAGS", flags)).fails_with(2);
            assert!(line.starts_with(expected), "{command} {flags}: {line}");
        }
    }
    assert!(
        fabric.nonic("up --subnets 2").fails_with(2).starts_with("2 subnets cannot be made of 1 port(s)")
    );
    fabric.nonic("status").fails_with(1);
}

#[test]
fn a_conflict_says_what_the_fabric_has() {
    let fabric = Fabric::up("--devices 2 --ports 2 --subnets 2");
    let before = fabric.status("");
    for (flags, has) in [
        ("--devices 1", "--devices 2"),
        ("--ports 3", "--ports 2"),
        ("--lmc 1", "--lmc 0"),
        ("--subnets 1,1,2,2", "--subnets 1,2,1,2"),
    ] {
        for command in ["run FLAGS -- echo ran", "demo FLAGS", "up FLAGS"] {
            let line = fabric.nonic(&command.replace("FLAGS", flags)).fails_with(2);
            assert!(line.starts_with(&format!("the fabric is running with {has}:")), "{line}");
        }
    }
    for flags in ["", "--ports 2", "--subnets 2", "--subnets 1,2,1,2 --lmc 0"] {
        fabric.nonic(&format!("run {flags} -- true")).succeeds();
    }
    assert_eq!(fabric.status(""), before);
}
