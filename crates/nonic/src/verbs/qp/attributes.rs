//! A QP's states and attributes, and which changes are legal.

use nonic_os::Errno;
use nonic_proto::subnet::{DeviceIndex, Layout, Port};
use nonic_proto::{AckTimeout, Mtu, Psn, QKey, Qpn, RetryCount, RnrRetry, RnrTimer, Transport};
use serde::{Deserialize, Serialize};

use super::pacing::RateLimit;
use crate::error::{Error, Result, at_most};
use crate::explain::words;
use crate::verbs::address::{self, AddressVector};
use crate::verbs::key_table::Access;

/// The numbers are those of libibverbs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Reset = 0,
    Init = 1,
    /// Ready to receive.
    Rtr = 2,
    /// Ready to send.
    Rts = 3,
    /// Send queue drain: sends that have begun finish, and no other begins.
    Sqd = 4,
    /// Send queue error: an unreliable QP's sends are flushed, and it goes on receiving.
    Sqe = 5,
    Error = 6,
}

impl State {
    pub(crate) fn takes_sends(self) -> bool {
        !matches!(self, Self::Reset | Self::Init | Self::Rtr)
    }

    pub fn from_code(code: u32) -> Option<Self> {
        use State::*;
        [Reset, Init, Rtr, Rts, Sqd, Sqe, Error].get(code as usize).copied()
    }

    pub fn receives(self) -> bool {
        matches!(self, Self::Rtr | Self::Rts | Self::Sqd | Self::Sqe)
    }
}

bitflags::bitflags! {
    /// Which attributes a change sets. The numbers are those of libibverbs.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Mask: u32 {
        const STATE = 1;
        const CUR_STATE = 1 << 1;
        const EN_SQD_ASYNC_NOTIFY = 1 << 2;
        const ACCESS_FLAGS = 1 << 3;
        const PKEY_INDEX = 1 << 4;
        const PORT = 1 << 5;
        const QKEY = 1 << 6;
        const AV = 1 << 7;
        const PATH_MTU = 1 << 8;
        const TIMEOUT = 1 << 9;
        const RETRY_CNT = 1 << 10;
        const RNR_RETRY = 1 << 11;
        const RQ_PSN = 1 << 12;
        const MAX_QP_RD_ATOMIC = 1 << 13;
        const ALT_PATH = 1 << 14;
        const MIN_RNR_TIMER = 1 << 15;
        const SQ_PSN = 1 << 16;
        const MAX_DEST_RD_ATOMIC = 1 << 17;
        const PATH_MIG_STATE = 1 << 18;
        const CAP = 1 << 19;
        const DEST_QPN = 1 << 20;
        const RATE_LIMIT = 1 << 25;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub state: State,
    /// In SQD: sends are still under way. Only a query sets it.
    pub is_draining: bool,
    pub announce_drained: bool,
    pub access: Access,
    pub pkey_index: u16,
    pub port: u8,
    pub qkey: QKey,
    pub vector: AddressVector,
    pub mtu: Mtu,
    pub timeout: AckTimeout,
    pub retry_count: RetryCount,
    pub rnr_retry: RnrRetry,
    pub rnr_timer: RnrTimer,
    pub receive_psn: Psn,
    pub send_psn: Psn,
    /// READs and atomics that this QP may have outstanding.
    pub initiator_depth: u8,
    /// READs and atomics that its peer may.
    pub responder_resources: u8,
    pub peer: Qpn,
    pub rate_limit: RateLimit,
}

/// New values for the attributes in `mask`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Change {
    pub mask: Mask,
    pub values: Attributes,
    /// The state that the caller takes the QP to be in, under `CUR_STATE`.
    pub assumed_state: State,
    /// Whether `PATH_MIG_STATE` asks for anything but "migrated".
    pub arms_migration: bool,
}

impl Change {
    pub fn new(mask: Mask, values: Attributes) -> Self {
        Self { mask, values, ..Self::default() }
    }

    /// A change of state and nothing else.
    pub fn to(state: State) -> Self {
        Self::new(Mask::STATE, Attributes { state, ..Attributes::default() })
    }

    /// The attributes after the change, if it is legal. Those in `ignored` are neither needed nor taken.
    pub(crate) fn applied_to(
        &self,
        old: &Attributes,
        transport: Transport,
        ignored: Mask,
        (layout, device): (&Layout, DeviceIndex),
        most_reads: u8,
    ) -> Result<Attributes> {
        let mut new = *old;
        macro_rules! take {
            ($($flag:ident => $field:ident),*) => {
                $(if (self.mask - ignored).contains(Mask::$flag) { new.$field = self.values.$field; })*
            };
        }
        take!(
            STATE => state, EN_SQD_ASYNC_NOTIFY => announce_drained, ACCESS_FLAGS => access, PKEY_INDEX => pkey_index,
            PORT => port, QKEY => qkey, AV => vector, PATH_MTU => mtu, TIMEOUT => timeout, RETRY_CNT => retry_count,
            RNR_RETRY => rnr_retry, MIN_RNR_TIMER => rnr_timer, RQ_PSN => receive_psn, SQ_PSN => send_psn,
            MAX_QP_RD_ATOMIC => initiator_depth, MAX_DEST_RD_ATOMIC => responder_resources, DEST_QPN => peer,
            RATE_LIMIT => rate_limit
        );
        self.check_mask(old.state, new.state, transport, ignored)?;
        self.check_values(old.state, &new, layout.port_of(device, new.port), most_reads)?;
        Ok(if new.state == State::Reset { Attributes::default() } else { new })
    }

    fn check_mask(&self, from: State, to: State, transport: Transport, ignored: Mask) -> Result<()> {
        if self.mask.contains(Mask::ALT_PATH) || self.arms_migration {
            return Err(Error::new(Errno::OPNOTSUPP, "the device has no alternate paths"));
        }
        let refuse = |why: String| {
            let (transport, from, to) = (words::transport(transport), words::state(from), words::state(to));
            Err(Error::invalid(format!("for {transport} from {from} to {to}, {why}")))
        };
        let Some((required, optional)) = masks(transport, from, to) else {
            return refuse("there is no such transition".into());
        };
        let (required, optional) =
            ((required - ignored) & known_to(transport), optional & known_to(transport) | ignored);
        let (missing, extra) = (required - self.mask, self.mask - required - optional - Mask::STATE);
        let fault = |verb, mask: Mask| {
            (!mask.is_empty()).then(|| format!("{verb} {}", words::flags("IBV_QP_", mask)))
        };
        let faults: Vec<_> =
            [fault("lacks", missing), fault("must not have", extra)].into_iter().flatten().collect();
        if faults.is_empty() { Ok(()) } else { refuse(format!("attr_mask {}", faults.join(", and "))) }
    }

    fn check_values(&self, from: State, new: &Attributes, port: Option<&Port>, most_reads: u8) -> Result<()> {
        let sets = |flag| self.mask.contains(flag);
        if sets(Mask::CUR_STATE) && self.assumed_state != from {
            let (assumed, from) = (words::state(self.assumed_state), words::state(from));
            return Err(Error::invalid(format!("cur_qp_state is {assumed}, and the QP is in {from}")));
        }
        if sets(Mask::PORT) && port.is_none() {
            return Err(Error::invalid(format!(
                "port_num is {}, and the device has no such port: they count from 1",
                new.port
            )));
        }
        at_most("pkey_index", new.pkey_index.into(), Port::PKEY_TABLE_LEN - 1)?;
        at_most("max_rd_atomic", new.initiator_depth, most_reads)?;
        at_most("max_dest_rd_atomic", new.responder_resources, most_reads)?;
        let Some(port) = port.filter(|_| sets(Mask::AV) || sets(Mask::PORT) && from == State::Sqd) else {
            return Ok(());
        };
        if new.vector.port != new.port {
            return Err(Error::invalid(format!(
                "ah_attr.port_num is {}, and the QP is on port {}",
                new.vector.port, new.port
            )));
        }
        address::check(port, &new.vector)
    }
}

/// The least that a transition needs.
pub(crate) fn required(transport: Transport, from: State, to: State) -> Mask {
    masks(transport, from, to).unwrap_or_default().0 & known_to(transport) | Mask::STATE
}

/// What a transition requires and what else it allows, for a QP that had every attribute
/// (InfiniBand specification, 11.2.4.2).
fn masks(transport: Transport, from: State, to: State) -> Option<(Mask, Mask)> {
    use {Mask as M, State::*};
    let identity = M::PKEY_INDEX | M::PORT | M::ACCESS_FLAGS | M::QKEY;
    let sending = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
    let live = M::ACCESS_FLAGS | M::QKEY | M::MIN_RNR_TIMER | M::PATH_MIG_STATE;
    Some(match (from, to) {
        (Reset, Error) => return None,
        (_, Reset | Error) => (M::empty(), M::empty()),
        (Reset, Init) => (identity, M::empty()),
        (Init, Init) => (M::empty(), identity),
        (Init, Rtr) => {
            let path = M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN;
            (path | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER, identity - M::PORT)
        }
        (Rtr, Rts) => (sending | M::SQ_PSN, live | M::CUR_STATE | M::RATE_LIMIT),
        (Rts | Sqd, Rts) => (M::empty(), live | M::CUR_STATE | M::RATE_LIMIT),
        (Rts, Sqd) => (M::empty(), M::EN_SQD_ASYNC_NOTIFY),
        (Sqd, Sqd) => {
            let port = if transport.is_reliable() { M::PORT } else { M::empty() };
            (M::empty(), port | M::PKEY_INDEX | sending | live | M::AV | M::MAX_DEST_RD_ATOMIC)
        }
        (Sqe, Rts) => (M::empty(), M::CUR_STATE | M::ACCESS_FLAGS | M::QKEY),
        _ => return None,
    })
}

fn known_to(transport: Transport) -> Mask {
    use Mask as M;
    let reliability = M::TIMEOUT
        | M::RETRY_CNT
        | M::RNR_RETRY
        | M::MIN_RNR_TIMER
        | M::MAX_QP_RD_ATOMIC
        | M::MAX_DEST_RD_ATOMIC;
    let connection = M::ACCESS_FLAGS | M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN | M::PATH_MIG_STATE;
    match transport {
        Transport::Rc | Transport::Xrc => M::all() - M::QKEY,
        Transport::Uc => M::all() - M::QKEY - reliability,
        Transport::Ud => M::all() - connection - reliability,
    }
}
