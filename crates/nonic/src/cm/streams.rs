//! What an ID does differently on iWARP, where the process's own manager runs its life cycle, and its
//! connection is a stream that the QP takes over.

use std::sync::{Arc, Weak};

use nonic_agent::messages::{Binding, EndId, Refusal, Reply, Request};
use nonic_os::Errno;
use nonic_proto::Qpn;
use nonic_proto::cm::{Command, Phase, PortSpace};
use nonic_proto::iwarp::Ending;

use super::end::{End, State};
use super::id::Id;
use crate::error::{Error, Result};
use crate::iwarp::{IwarpLink, News, Opened, check_free};
use crate::node::Node;
use crate::verbs::qp::attributes::State as QpState;

const MOST_PORT_TRIES: u32 = 256;

impl Node {
    /// Gives a command to whoever runs the end's life cycle.
    pub(super) fn command(
        &self,
        end: EndId,
        command: Command,
    ) -> std::result::Result<(Phase, Option<Opened>), Refusal> {
        match &self.iwarp {
            Some(iwarp) => iwarp.manage(|manager| manager.command(end, command)),
            None => match self.agent.call(&Request::Command { end, command })? {
                Reply::Phase(phase) => Ok((phase, None)),
                _ => Err(Refusal::AgentLost),
            },
        }
    }

    /// Ends its connection, and then frees its port.
    pub(super) fn destroy_end(&self, end: EndId) -> Phase {
        let own = self.iwarp.as_ref().map(|iwarp| iwarp.manage(|manager| manager.destroy(end)));
        match (own, end) {
            (Some(phase), EndId::Spawned(_)) => phase,
            _ => match self.agent.call(&Request::Destroy { end }) {
                Ok(Reply::Phase(phase)) => own.unwrap_or(phase),
                _ => own.unwrap_or(Phase::Closed),
            },
        }
    }

    pub fn take_stream_news(self: &Arc<Self>, news: News) {
        match news {
            News::Requested { end, listener, path, offer } => self.take_request(end, listener, path, offer),
            News::Called { end, from } => {
                self.ends.find(end).iter().for_each(|end| end.lock().local = Some(from))
            }
            News::Changed { end, phase, event, ending } => {
                let passage = self.ends.find(end).and_then(|end| {
                    let mut state = end.lock();
                    state.ending = ending;
                    state.passage
                });
                // A removal closes the stream, and has an event of its own.
                let is_removed = passage.is_some_and(|way| self.check_usable(way.from.device()).is_err());
                self.take_change(end, phase, event.filter(|_| !is_removed));
            }
        }
    }
}

impl End {
    /// The agent knows only of the fabric's ports. On iWARP, TCP must have the port free as well.
    pub(super) fn take_port(&self, binding: Binding) -> Result<u16> {
        let (is_any, mut tries) = (binding.address.port() == 0, 0..MOST_PORT_TRIES);
        loop {
            let bound = self.node.agent.call(&Request::Bind { end: self.id, binding });
            let Reply::Bound { port } = bound.map_err(|refusal| {
                Error::new(refusal.errno(), format!("cannot bind {}: {refusal}", binding.address))
            })?
            else {
                return Err(Refusal::AgentLost.into());
            };
            // A call can still move to another port.
            if self.node.iwarp.is_none() || is_any && binding.destination.is_some() {
                return Ok(port);
            }
            let address = (binding.address.ip(), port).into();
            let Err(errno) = check_free(&self.node.layout(), address, binding.one_family) else {
                return Ok(port);
            };
            self.node.agent.call(&Request::Destroy { end: self.id })?;
            if !is_any || errno != Errno::ADDRINUSE || tries.next().is_none() {
                return Err(Error::new(errno, format!("cannot bind TCP port {port}: {errno}")));
            }
        }
    }

    /// Gives the socket to the QP, which is in RTS unless its user has just taken it away.
    pub(super) fn open_stream(&self, state: &State, opened: Opened) {
        let mut opened = Some(opened);
        if let Some(qp) = state.joined.as_ref().and_then(Weak::upgrade) {
            qp.drive(|link, rules| {
                if let Some(opened) = opened.take_if(|_| rules.attributes().state == QpState::Rts) {
                    link.iwarp.insert(IwarpLink::new(opened, state.options.leniency, rules)).transmit(rules);
                }
            });
        }
        if let Some((opened, iwarp)) = opened.zip(self.node.iwarp.as_ref()) {
            iwarp.manage(|manager| manager.give_up(opened));
        }
    }

    /// On iWARP the end of a connection is the end of its stream, which flushes the QP.
    pub(super) fn close_stream(&self, state: &State) {
        state.joined.iter().filter(|_| state.is_iwarp).for_each(|qp| self.fail_qp(qp));
    }

    /// An iWARP connection has a QP from the start, and moves it whoever made it.
    pub(super) fn take_named_qp(&self, state: &mut State, qpn: Qpn) -> Result<()> {
        if state.is_iwarp && (state.managed.is_none() || state.is_qp_named) {
            let absent = || Error::invalid("an iWARP connection needs a QP: create one, or name one");
            state.managed = Some(Arc::downgrade(&self.node.find_qp(qpn).ok_or_else(absent)?.0));
            state.is_qp_named = true;
        }
        Ok(())
    }
}

impl State {
    pub(super) fn check_suits_link(&self) -> Result<()> {
        let is_plain = self.space == PortSpace::Tcp && !self.options.is_addressed_by_gid;
        if is_plain || !self.is_iwarp {
            return Ok(());
        }
        Err(Error::new(Errno::OPNOTSUPP, "iWARP has only connections in the TCP port space, by IP address"))
    }
}

impl Id {
    /// Why its iWARP connection has ended, or never came about.
    pub fn ending(&self) -> Option<Ending> {
        self.lock().ok()?.ending
    }

    /// That, as the errno which Linux puts in the event. An orderly close has none.
    pub fn ending_errno(&self) -> Option<Errno> {
        match self.ending()? {
            ending if ending.is_orderly() => None,
            Ending::Rejected | Ending::WantsMarkers => Some(Errno::CONNREFUSED),
            Ending::TimedOut => Some(Errno::TIMEDOUT),
            Ending::Lost(errno) if errno != Errno::PIPE.raw_os_error() => {
                Some(Errno::from_raw_os_error(errno))
            }
            _ => Some(Errno::CONNRESET),
        }
    }
}
