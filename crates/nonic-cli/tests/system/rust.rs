//! The Rust interface against unmodified C programs, on one host and between two.

use std::net::Ipv4Addr;
use std::time::Duration;

use nonic::{Access, Connection, Device, DeviceOptions};

use crate::support::Sandbox;
use crate::support::background::{Background, eventually, new_fabric};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

struct Stage {
    sandbox: Sandbox,
    fabric: String,
    /// The addresses of the Rust side and of the C side. They are the same on one host.
    hosts: [Ipv4Addr; 2],
}

impl Stage {
    fn each() -> [Self; 2] {
        let [third, fourth, ..] = nonic_os::random().unwrap().to_ne_bytes();
        let apart = [1, 2].map(|last| Ipv4Addr::new(127, 236, third, (fourth & 0x7c) + last));
        [[Ipv4Addr::LOCALHOST; 2], apart].map(|hosts| Self {
            sandbox: Sandbox::new(),
            fabric: new_fabric(),
            hosts,
        })
    }

    fn net(&self, side: usize) -> String {
        if self.hosts[0] == self.hosts[1] { "off".into() } else { self.hosts[side].to_string() }
    }

    fn device(&self) -> Device {
        DeviceOptions::new().fabric(&self.fabric).net(self.net(0)).open().unwrap()
    }

    fn start(&self, program: &str) -> Background {
        let mut command = self.sandbox.nonic(&["run", "--fabric", &self.fabric, "--net", &self.net(1), "--"]);
        Background::start(command.args(program.split(' ')))
    }

    /// The C program has started the fabric by the time that this joins it.
    fn call(&self) -> Connection {
        let mut settings = nonic::settings::Settings::default();
        (settings.fabric, settings.net) = (self.fabric.parse().unwrap(), self.net(1).parse().unwrap());
        settings.link = nonic::settings::Link::usual_with(&settings.net);
        assert!(eventually(|| nonic::raw::fabric::survey(&settings).unwrap().programs > 0));
        let (device, mut connection) = (self.device(), None);
        assert!(eventually(|| {
            connection = device.connect((self.hosts[1], 7471)).ok();
            connection.is_some()
        }));
        connection.map(patient).unwrap()
    }
}

fn patient(mut connection: Connection) -> Connection {
    connection.set_timeout(PATIENCE);
    connection
}

#[test]
fn a_c_client_joins_the_fabric_that_rust_started() {
    for stage in Stage::each() {
        let mut listener = stage.device().listen((stage.hosts[0], 7471)).unwrap();
        listener.set_timeout(PATIENCE);
        let client = stage.start(&format!("rdma_client -s {}", stage.hosts[0]));
        let mut connection = patient(listener.accept().unwrap());
        assert_eq!(connection.receive().unwrap().unwrap().len(), 16);
        connection.send(&[1; 16]).unwrap();
        assert!(connection.receive().unwrap().is_none());
        assert!(client.finish().unwrap().contains("end 0"));
    }
}

#[test]
fn rust_joins_the_fabric_that_a_c_server_started() {
    for stage in Stage::each() {
        let server = stage.start(&format!("rdma_server -s {}", stage.hosts[1]));
        let mut connection = stage.call();
        connection.send(&[1; 16]).unwrap();
        assert_eq!(connection.receive().unwrap().unwrap().len(), 16);
        assert!(server.finish().unwrap().contains("end 0"));
    }
}

/// rping's server reads one buffer of its client's, and writes what it read to another.
#[test]
fn rping_reads_and_writes_regions() {
    for stage in Stage::each() {
        let _server = stage.start(&format!("rping -s -a {} -p 7471", stage.hosts[1]));
        let mut connection = stage.call();
        let [source, sink] =
            [Access::READ, Access::WRITE].map(|access| connection.domain().region(32, access).unwrap());
        source.write_at(0, b"from Rust").unwrap();
        for region in [&source, &sink] {
            connection.send(&[&region.remote().to_bytes()[..12], &32u32.to_be_bytes()].concat()).unwrap();
            connection.receive().unwrap().unwrap();
        }
        let mut echo = [0; 9];
        sink.read_at(0, &mut echo).unwrap();
        assert_eq!(&echo, b"from Rust");
    }
}
