//! XRC: domains, and the target QPs that the processes of a domain share.
//!
//! A target belongs to no process. The agent keeps its attributes, and a request goes straight to the
//! process that has the SRQ which it names. There a hidden QP, a *server*, stands in for the target.

mod serving;
mod target;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use nonic_agent::messages::{self, Refusal, Reply};
pub use nonic_agent::xrc::Creation;
use nonic_agent::xrc::{DomainId, DomainKey, Request};
use nonic_os::inode;

pub use self::serving::{Server, Unserved, Xrc};
pub use self::target::{TargetState, XrcTarget};
use super::context::Context;
use crate::error::{Error, Result};
use crate::node::Node;

pub struct XrcDomain {
    context: Arc<Context>,
    pub(crate) id: DomainId,
    _inode: Option<OwnedFd>,
}

impl XrcDomain {
    /// Processes that give the same file get the same domain. One with no file is this handle's alone.
    pub fn open(context: &Arc<Context>, file: Option<BorrowedFd>, creation: Creation) -> Result<Arc<Self>> {
        let device = context.device();
        device.check_usable()?;
        context.node().check_not_iwarp("XRC")?;
        let identity =
            file.map(inode::identify).transpose().map_err(Error::os("look at the domain's file"))?;
        let key =
            identity.map(|(file_system, inode)| DomainKey { device: device.index(), file_system, inode });
        let held = file.map(inode::hold).transpose().map_err(Error::os("hold the domain's file"))?;
        let Reply::Domain(id) = context.node().ask_of_xrc(Request::OpenDomain(key, creation))? else {
            return Err(Refusal::AgentLost.into());
        };
        Ok(Arc::new(Self { context: context.clone(), id, _inode: held }))
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }
}

impl Drop for XrcDomain {
    fn drop(&mut self) {
        self.context.node().unless_inherited(|node| _ = node.ask_of_xrc(Request::CloseDomain(self.id)));
    }
}

impl Node {
    fn ask_of_xrc(&self, request: Request) -> std::result::Result<Reply, Refusal> {
        self.agent.call(&messages::Request::Xrc(request))
    }
}
