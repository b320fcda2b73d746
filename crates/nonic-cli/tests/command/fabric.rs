//! A fabric that one test has to itself.

use std::process::Command;

use serde_json::Value;

use crate::support::background::new_fabric;
use crate::support::{Expect, Sandbox};

/// Dropping it lets it end.
pub struct Fabric {
    pub name: String,
    sandbox: Sandbox,
}

impl Fabric {
    pub fn new() -> Self {
        Self { name: new_fabric(), sandbox: Sandbox::new() }
    }

    pub fn up(flags: &str) -> Self {
        let fabric = Self::new();
        assert_eq!(fabric.nonic(&format!("up {flags}")).succeeds(), "");
        fabric
    }

    /// `line` is what a user types after `nonic`.
    pub fn nonic(&self, line: &str) -> Command {
        let mut command = self.sandbox.nonic(&[]);
        command.env("NONIC_FABRIC", &self.name).args(shlex::split(line).unwrap());
        command
    }

    #[track_caller]
    pub fn status(&self, flags: &str) -> Value {
        serde_json::from_str(&self.nonic(&format!("status --json {flags}")).succeeds()).unwrap()
    }

    /// One field of each port, device by device.
    #[track_caller]
    pub fn of_each_port(&self, field: &str) -> Value {
        let status = self.status("");
        let ports = status["devices"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|device| device["ports"].as_array().unwrap());
        ports.map(|port| port[field].clone()).collect()
    }

    /// Joins from the test's own process, as a program would.
    pub fn join(&self) -> std::sync::Arc<nonic::raw::Device> {
        let mut settings = nonic::settings::Settings::default();
        (settings.fabric, settings.agent) = (self.name.parse().unwrap(), Some(crate::support::NONIC.into()));
        nonic::raw::Device::open(&settings).unwrap()
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        for link in ["ib", "roce"] {
            _ = self.nonic(&format!("down --link {link}")).output();
        }
    }
}
