//! A connection that looks at a fabric or changes it, without joining.

use std::path::Path;

use nonic_os::Errno;

use crate::FabricId;
use crate::client::{self, Calls, JoinError};
use crate::messages::{Greeting, Purpose};

/// None if the fabric has no agent.
pub fn find(fabric: &FabricId) -> Result<Option<Calls>, JoinError> {
    match greet(fabric) {
        Err(JoinError::Os(Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// If the fabric has no agent, `executable` is run as one.
pub fn find_or_start(fabric: &FabricId, executable: Option<&Path>) -> Result<Calls, JoinError> {
    client::with_agent(fabric, executable, || greet(fabric))
}

fn greet(fabric: &FabricId) -> Result<Calls, JoinError> {
    match client::greet(fabric, Purpose::Manage, None)? {
        (calls, Greeting::AtYourService, _) => Ok(calls),
        _ => Err(Errno::PROTO.into()),
    }
}
