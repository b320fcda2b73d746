//! The agent as a process of its own.

use std::time::Duration;

use nonic::raw::{Agent, Errno, FabricId};

use crate::failure::Failure;

/// Long enough that the programs of a script share one agent.
const IDLE: Duration = Duration::from_secs(5);

pub fn serve(fabric: String) -> Result<(), Failure> {
    // SAFETY: nothing in this process has opened a descriptor yet.
    unsafe { nonic_os::spawn::detach() }.map_err(Failure::Agent)?;
    Agent::raise_descriptor_limit();
    match Agent::bind(FabricId::new(fabric)).and_then(|agent| agent.run(IDLE)) {
        // Several programs found no agent at once, and another's is serving them all.
        Ok(()) | Err(Errno::ADDRINUSE) => Ok(()),
        Err(errno) => Err(Failure::Agent(errno.into())),
    }
}
