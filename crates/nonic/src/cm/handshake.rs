//! Connecting, answering and disconnecting.

use std::sync::{Arc, Weak};

use nonic_agent::messages::{EndId, Refusal, Request};
use nonic_os::Errno;
use nonic_proto::cm::{Command, Ece, Offer, Phase, PrivateData, RejectReason, Rejection};
use nonic_proto::fault::Call;
use nonic_proto::{RetryCount, RnrRetry};

use super::end::{End, Stage, State};
use super::event::{EventKind, News, Parameters};
use super::id::Id;
use super::qp_setup::DATAGRAM_QKEY;
use crate::error::{Error, Result, check_private_data, require};
use crate::settings::Limits;
use crate::verbs::qp::Author;
use crate::verbs::qp::attributes::State as QpState;

impl Id {
    /// The outcome is an event.
    pub fn connect(&self, parameters: &Parameters) -> Result<()> {
        let (end, mut state) = (&self.end, self.lock_for(Call::Connect)?);
        let path = state.path().filter(|_| state.stage == Stage::RouteResolved);
        let path =
            path.ok_or_else(|| Error::invalid("the ID has no resolved route, or has already connected"))?;
        end.take_named_qp(&mut state, parameters.qpn)?;
        let offer = state.offer(parameters, PrivateData::Request, [u8::MAX; 2], &end.node.limits)?;
        end.join_qp(&mut state, &offer)?;
        state.adopt(&offer);
        state.retry_count = offer.retry_count;
        let rebuff = end.node.tap.rebuff();
        state.injected = rebuff.map(|(_, rule)| rule);
        let sent = match (&end.node.iwarp, rebuff) {
            (Some(iwarp), None) => {
                let (way, revision) = ((path, state.has_any_port), iwarp.revision(state.options.leniency));
                iwarp.manage(|manager| manager.connect(end.id, way, offer, revision, &end.node.layout()));
                Ok(())
            }
            (Some(iwarp), Some((rebuff, _))) => {
                iwarp.manage(|manager| manager.connect_in_vain(end.id, rebuff, &end.node.layout()));
                Ok(())
            }
            (None, None) => end.node.agent.call(&Request::Connect { end: end.id, path, offer }).map(drop),
            (None, Some((rebuff, _))) => end
                .node
                .agent
                .call(&Request::ConnectInVain { end: end.id, transport: offer.transport, rebuff })
                .map(drop),
        };
        end.enter(&mut state, if sent.is_ok() { Phase::Opening } else { Phase::Closed }, |_| {});
        sent.map_err(Error::from)
    }

    pub fn accept(&self, parameters: &Parameters) -> Result<()> {
        let (end, mut state) = (&self.end, self.lock_for(Call::Accept)?);
        require(state.stage == Stage::Requested, "the ID has no request to accept")?;
        // On Linux this is found only in sending the reply, and a reply that fails rejects.
        let fits = state.check_fits(&parameters.private_data, PrivateData::Reply);
        fits.inspect_err(|_| end.give_up(&mut state))?;
        end.take_named_qp(&mut state, parameters.qpn)?;
        let mut offer = state.offer(
            parameters,
            PrivateData::Reply,
            [state.responder_resources, state.initiator_depth],
            &end.node.limits,
        )?;
        if state.is_iwarp {
            // RFC 6581, 9.1: it may ask no more at once than the caller can answer.
            offer.initiator_depth = offer.initiator_depth.min(state.initiator_depth);
        }
        let managed = state.managed_qp()?.filter(|qp| qp.transport.is_connected());
        managed.iter().try_for_each(|qp| end.move_qp(&state, qp, QpState::Init))?;
        end.join_qp(&mut state, &offer)?;
        state.adopt(&offer);
        let ready = managed.iter().try_for_each(|qp| {
            [QpState::Rtr, QpState::Rts].into_iter().try_for_each(|to| end.move_qp(&state, qp, to))
        });
        let accepted = ready.and_then(|()| Ok(end.command(&mut state, Command::Accept(offer))?));
        accepted.inspect_err(|_| end.give_up(&mut state))
    }

    pub fn reject(&self, reason: RejectReason, private_data: &[u8]) -> Result<()> {
        let mut state = self.lock()?;
        require(state.phase.is_some(), "the ID has nothing to reject")?;
        state.check_fits(private_data, PrivateData::Reject)?;
        self.end.command(
            &mut state,
            Command::Reject(Rejection { reason, private_data: private_data.to_vec() }),
        )?;
        (state.stage, state.knows_end) = (Stage::Engaged, true);
        Ok(())
    }

    /// Ends the handshake of an active end whose user has readied its own QP.
    pub fn establish(&self) -> Result<()> {
        let mut state = self.lock()?;
        require(state.managed.is_none(), "an ID that manages its QP establishes by itself")?;
        self.end.establish(&mut state)?;
        state.was_established = true;
        Ok(())
    }

    /// The passive end's QP has had data, so the connection stands though the last word is missing.
    pub fn notify_data_arrived(&self) -> Result<()> {
        let mut state = self.lock()?;
        // Linux does nothing for iWARP.
        if state.is_iwarp {
            return Ok(());
        }
        // The QP's events stay held until the notice that brings ESTABLISHED, so the phase is only noted.
        let request = Request::Command { end: self.end.id, command: Command::DataArrived };
        match self.end.node.agent.call(&request) {
            Ok(_) => state.phase = Some(Phase::Open),
            Err(Refusal::WrongState) if state.phase == Some(Phase::Open) => {
                return Err(Error::new(Errno::ISCONN, "the connection is established"));
            }
            Err(refusal) => return Err(refusal.into()),
        }
        Ok(())
    }

    /// Flushes the QP. Each end gets one DISCONNECTED event, whoever disconnects first.
    pub fn disconnect(&self) -> Result<()> {
        let (end, mut state) = (&self.end, self.lock_for(Call::Disconnect)?);
        // Programs that tidy up disconnect every ID, and Linux lets a listener go on.
        if state.stage == Stage::Listening {
            return Ok(());
        }
        state.joined.iter().chain(&state.managed).for_each(|qp| end.fail_qp(qp));
        require(state.transport.is_connected(), "a datagram ID has no connection")?;
        require(state.phase.is_some(), "the ID has no connection")?;
        state.is_leaving = true;
        match end.command(&mut state, Command::Disconnect) {
            Err(Refusal::AgentLost) if state.phase == Some(Phase::Open) => {
                end.enter(&mut state, Phase::Closed, |state| {
                    _ = state.tell(end, News::Plain(EventKind::Disconnected))
                });
                state.stage = Stage::Orphaned;
                Ok(())
            }
            Err(Refusal::AgentLost) => {
                end.free_qp(&state);
                Ok(())
            }
            outcome => Ok(outcome?),
        }
    }

    /// After a disconnect, whether the event that ends the connection is still to be read.
    pub fn awaits_end(&self) -> Result<bool> {
        self.lock().map(|state| state.phase.is_some() && !state.knows_end)
    }

    pub fn peer_ece(&self) -> Result<Ece> {
        Ok(self.lock()?.peer.as_ref().map(|peer| peer.ece).unwrap_or_default())
    }
}

impl End {
    /// The passive end has accepted, and the user is reading that.
    pub(super) fn take_reply(&self, state: &mut State) -> EventKind {
        let ready = state.managed_qp().and_then(|qp| {
            let steps = [QpState::Init, QpState::Rtr, QpState::Rts];
            qp.map(|qp| steps.into_iter().try_for_each(|to| self.move_qp(state, &qp, to))).transpose()
        });
        match ready {
            Ok(None) => EventKind::ConnectResponse,
            Ok(Some(())) => {
                // If this fails the connection has just ended, and the next event says so.
                _ = self.establish(state);
                state.was_established = true;
                EventKind::Established
            }
            Err(error) => {
                self.explain(state, "CONNECT_ERROR", format!("its QP could not be made ready: {error}"));
                self.give_up(state);
                state.mute(self);
                EventKind::ConnectError(error.errno())
            }
        }
    }

    fn establish(&self, state: &mut State) -> std::result::Result<(), Refusal> {
        let has_reply = matches!(self.id, EndId::Own(_)) && state.peer.is_some();
        let outcome = self.command(state, Command::Establish);
        if outcome.is_err() && has_reply {
            self.free_qp(state);
        }
        outcome
    }

    /// The user has finished with the handshake, so the QP does not wait for the notice that it has failed.
    fn free_qp(&self, state: &State) {
        state.joined.iter().filter_map(Weak::upgrade).for_each(|qp| qp.end_handshake(self.id, || {}));
    }

    fn give_up(&self, state: &mut State) {
        state.knows_end = true;
        self.fail_managed_qp(state);
        _ = self.command(state, Command::Reject(RejectReason::Consumer.into()));
        self.enter(state, Phase::Aborted, |_| {});
    }

    /// Finds the offered QP by its number. A number that is not a connected QP of this process is
    /// only a label, as it is for programs that use the connection manager to exchange addresses.
    fn join_qp(&self, state: &mut State, offer: &Offer) -> Result<()> {
        let found = self
            .node
            .find_qp(offer.qpn)
            .filter(|(qp, _)| qp.transport.is_connected() && offer.transport.is_connected());
        let Some((qp, number)) = found else { return Ok(()) };
        if let Some(earlier) = qp.connection().filter(|earlier| *earlier != self.id)
            && let Err(Refusal::WrongState) = self.node.command(earlier, Command::Reuse)
        {
            return Err(Error::new(Errno::BUSY, format!("{:?} is in another connection", offer.qpn)));
        }
        qp.join(self.id, if state.managed.is_some() { Author::ConnectionManager } else { Author::User });
        (state.joined, state.reserved) = (Some(Arc::downgrade(&qp)), Some(number));
        Ok(())
    }
}

impl State {
    /// `depths` are the responder resources and initiator depth for a user who names none.
    fn offer(
        &self,
        parameters: &Parameters,
        carrier: PrivateData,
        depths: [u8; 2],
        limits: &Limits,
    ) -> Result<Offer> {
        self.check_fits(&parameters.private_data, carrier)?;
        let depths = depths.map(|depth| depth.min(limits.outstanding_reads));
        let responder_resources = parameters.responder_resources.unwrap_or(depths[0]);
        let initiator_depth = parameters.initiator_depth.unwrap_or(depths[1]);
        let is_within_limit = responder_resources.max(initiator_depth) <= limits.outstanding_reads;
        require(
            is_within_limit || !self.transport.is_connected(),
            "more outstanding reads than the device allows",
        )?;
        let managed = self.managed_qp()?;
        Ok(Offer {
            transport: self.transport,
            qpn: managed.as_ref().map_or(parameters.qpn, |qp| qp.qpn),
            starting_psn: self.psn,
            qkey: DATAGRAM_QKEY,
            responder_resources,
            initiator_depth,
            flow_control: parameters.flow_control,
            retry_count: RetryCount::saturating(parameters.retry_count),
            rnr_retry: RnrRetry::saturating(parameters.rnr_retry),
            has_srq: managed.map_or(parameters.has_srq, |qp| qp.srq.is_some()),
            ece: self.options.ece,
            private_data: parameters.private_data.clone(),
        })
    }

    fn adopt(&mut self, own: &Offer) {
        self.stage = Stage::Engaged;
        (self.responder_resources, self.initiator_depth) = (own.responder_resources, own.initiator_depth);
    }

    fn check_fits(&self, private_data: &[u8], carrier: PrivateData) -> Result<()> {
        check_private_data(private_data, self.capacity(carrier))
    }
}
