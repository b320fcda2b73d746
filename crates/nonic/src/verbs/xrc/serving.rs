//! The hidden QPs by which this process's XRC SRQs serve targets.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use nonic_agent::messages;
use nonic_agent::xrc::{Batons, DomainId, Request, TargetRecord, target_index};
use nonic_os::Errno;
use nonic_os::segment::Segment;
use nonic_os::sync::Mutex;
use nonic_proto::{Qpn, Srqn};

use super::TargetState;
use crate::error::{Error, Result};
use crate::explain::{About, words};
use crate::node::Node;
use crate::verbs::context::{AsyncKind, Reporter};
use crate::verbs::cq::CqCore;
use crate::verbs::qp::QpCore;
use crate::verbs::qp::intake::Life;
use crate::verbs::srq::SrqCore;

#[derive(Default)]
pub struct Xrc {
    /// Held while a server is made, so that no change to its target is missed.
    srqs: Mutex<HashMap<Srqn, Service>>,
    pub(super) holders: Mutex<HashMap<Qpn, Vec<Arc<Reporter>>>>,
    batons: OnceLock<Segment<Batons>>,
}

struct Service {
    domain: DomainId,
    srq: Arc<SrqCore>,
    cq: Arc<CqCore>,
    /// By target, each with the revision that it was made from.
    servers: HashMap<Qpn, (Arc<QpCore>, u64)>,
}

/// What makes a QP a server. It goes by its target's number.
#[derive(Clone, Copy)]
pub struct Server {
    pub srq: Srqn,
    pub life: Life,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unserved {
    /// No such target is receiving.
    TargetAbsent,
    /// This process has no such SRQ in the target's domain.
    SrqAbsent,
    Full,
}

impl Node {
    pub fn begin_serving(&self, number: Srqn, domain: DomainId, srq: &Arc<SrqCore>, cq: &Arc<CqCore>) {
        let service = Service { domain, srq: srq.clone(), cq: cq.clone(), servers: HashMap::new() };
        self.xrc.srqs.lock().insert(number, service);
    }

    pub fn stop_serving(self: &Arc<Self>, number: Srqn) {
        self.catch_up_with_wire();
        let service = self.xrc.srqs.lock().remove(&number);
        service
            .into_iter()
            .flat_map(|service| service.servers.into_values())
            .for_each(|(server, _)| server.retire());
    }

    pub fn find_server(
        self: &Arc<Self>,
        srq: Srqn,
        target: Qpn,
    ) -> std::result::Result<Arc<QpCore>, Unserved> {
        let mut srqs = self.xrc.srqs.lock();
        let service = srqs.get_mut(&srq).ok_or(Unserved::SrqAbsent)?;
        if let Some((server, _)) = service.servers.get(&target) {
            return Ok(server.clone());
        }
        let found = self.find_xrc_target(target).ok().filter(|(_, state)| state.attributes.state.receives());
        let (record, state) = found.ok_or(Unserved::TargetAbsent)?;
        if record.domain != service.domain {
            return Err(Unserved::SrqAbsent);
        }
        let role = Server { srq, life: state.life() };
        let server =
            self.add_qp(|number| QpCore::server(number, role, (target, &state), &service.srq, &service.cq));
        let server = server.map_err(|_| Unserved::Full)?;
        server.stand_in_for(&state).map_err(|_| Unserved::Full).inspect_err(|_| server.retire())?;
        service.servers.insert(target, (server.clone(), record.revision));
        Ok(server)
    }

    pub fn take_target_change(&self, record: &TargetRecord, event: Option<u8>) {
        let state = TargetState::of(record).filter(|state| state.attributes.state.receives());
        self.update_servers(record.qpn, record.revision, state);
        let event = event.and_then(|code| AsyncKind::OF_QPS.into_iter().find(|kind| *kind as u8 == code));
        if let Some((kind, holders)) = event.zip(self.xrc.holders.lock().get(&record.qpn)) {
            if let Some(event) = words::fatal_event(kind) {
                let why =
                    "a request through it was refused. Its sender, or the process with the SRQ, says why";
                About::Process.explain(format!("the XRC target {:?} failed with {event}: {why}", record.qpn));
            }
            holders.iter().for_each(|reporter| reporter.raise(kind));
        }
    }

    /// `state` is absent if the target has stopped receiving.
    pub fn update_servers(&self, target: Qpn, revision: u64, state: Option<TargetState>) {
        for service in self.xrc.srqs.lock().values_mut() {
            let Some((server, _)) =
                service.servers.get(&target).filter(|(_, made_from)| *made_from < revision)
            else {
                continue;
            };
            if state.is_none_or(|state| server.stand_in_for(&state).is_err()) {
                server.retire();
                service.servers.remove(&target);
            }
        }
    }

    pub fn baton_of(&self, target: Qpn) -> Result<&AtomicU64> {
        if self.xrc.batons.get().is_none() {
            let (_, file) = self.agent.call_for_descriptor(&messages::Request::Xrc(Request::TakeBatons))?;
            let file = file
                .ok_or_else(|| Error::new(Errno::MFILE, "no descriptor is free for XRC's shared memory"))?;
            let batons = Segment::map(file.as_fd(), size_of::<Batons>())
                .map_err(Error::os("map XRC's shared memory"))?;
            _ = self.xrc.batons.set(batons);
        }
        let baton = self.xrc.batons.get().zip(target_index(target)).map(|(batons, index)| &batons[index]);
        baton.ok_or_else(|| Error::invalid("that is not the number of an XRC target"))
    }
}
