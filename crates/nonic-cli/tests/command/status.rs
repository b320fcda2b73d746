use serde_json::json;

use crate::fabric::Fabric;
use crate::support::Expect;

#[test]
fn the_text_shows_each_device_and_port() {
    let fabric = Fabric::up("--devices 2 --ports 2 --subnets 2 --lmc 1");
    fabric.nonic("port down nonic1:2").succeeds();
    let text = fabric.nonic("status").succeeds();
    for part in [
        &format!("Fabric {:?} (--link ib), kept up\n\nnonic0  GUID 02", fabric.name),
        "\n  port 1: active, subnet 1, MTU 4096, LID 2, LMC 1, manager at LID 45057\n    P_Keys    0xffff\n",
        "\nnonic1  GUID 02",
        "\n  port 2: down, subnet 2, MTU 4096, LID 8,",
        "\n    GID 1     ::ffff:127.250.1.2\n    sent      0 bytes in 0 packets\n",
        "\nPrograms: none\n",
    ] {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[test]
fn the_json_has_its_documented_fields() {
    let fabric = Fabric::up("--link roce --devices 2");
    let mut status = fabric.status("--link roce --device-name mlx5_0");
    let device = status["devices"].take()[1].take();
    let expected = json!({"fabric": fabric.name, "link": "roce", "net": "off", "kept_up": true, "devices": null, "programs": []});
    assert_eq!(status, expected);
    let guid = device["guid"].as_str().unwrap();
    let link_local: std::net::Ipv6Addr = format!("fe80::{guid}").parse().unwrap();
    let port = json!({
        "number": 1, "state": "active", "guid": guid, "subnet": 1, "lid": 0, "lmc": 0, "manager_lid": 0,
        "mtu": 4096, "pkeys": ["0xffff"],
        "gids": [{"index": 0, "gid": link_local}, {"index": 1, "gid": "::ffff:127.250.1.1"}],
        "counters": {
            "sent_bytes": 0, "sent_packets": 0, "received_bytes": 0, "received_packets": 0,
            "pkey_violations": 0, "qkey_violations": 0,
        },
    });
    assert_eq!(device, json!({"name": "mlx5_1", "guid": guid, "ports": [port]}));
}

#[test]
fn a_program_is_listed_by_name_while_it_has_the_device_open() {
    let fabric = Fabric::new();
    let device = fabric.join();
    let (pid, path) = (std::process::id(), std::env::current_exe().unwrap());
    let name = path.file_name().unwrap().to_str().unwrap();
    let dropped = json!({
        "malformed": 0, "bad_icrc": 0, "bad_pkey": 0, "no_such_qp": 0, "wrong_peer": 0, "out_of_sequence": 0,
        "duplicate": 0, "refused": 0,
    });
    let program = json!({"pid": pid, "name": name, "errors": 0, "last_error": null, "dropped_packets": dropped, "qps": []});
    assert_eq!(fabric.status("")["programs"], json!([program]));
    assert!(fabric.nonic("status").succeeds().ends_with(&format!("\nPrograms\n  {pid:>7}  {name}\n")));
    drop(device);
    assert_eq!(fabric.status("")["programs"], json!([]));
}

#[test]
fn the_counters_keep_what_ended_programs_moved() {
    let fabric = Fabric::up("");
    fabric.nonic("demo").succeeds();
    let counters = &fabric.of_each_port("counters")[0];
    assert!(counters["sent_bytes"].as_u64().unwrap() > 1 << 20, "{counters}");
    assert_eq!(counters["sent_bytes"], counters["received_bytes"]);
}
