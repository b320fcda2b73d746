//! Endpoints: making, changing and freeing them, and their state.

pub mod connection;
pub mod plan;
pub mod post;
pub mod queries;

use std::ffi::c_void;
use std::sync::Arc;

use libc::sockaddr_storage;
use nonic::raw::dispatch::{ACCEPT_DATA_BYTES, Endpoint, Phase};
use nonic::raw::{Capacities, Errno, Error};
use nonic_os::sync::Mutex;

use self::plan::{Plan, Ties};
use super::Dat;
use super::abi::*;
use super::adapter::Adapter;
use super::address::{self, Lent};
use super::entry::{given, require};
use super::failure::{Failure, Outcome};
use super::handles::{self, Kind, Object};
use super::srq::Srq;
use super::zone::Zone;

/// It never changes, so posting takes no lock for it. A modify puts another behind the handle.
#[derive(Clone)]
pub struct Ep {
    pub endpoint: Arc<Endpoint<Dat>>,
    pub zone: Arc<Zone>,
    plan: Plan,
    capacities: Capacities,
    notes: Arc<Notes>,
}

/// What outlasts a modify.
struct Notes {
    /// Held by a call that replaces the endpoint, or begins a connection on it.
    turn: Mutex<()>,
    /// The state that a reserved service point, or its request, holds the endpoint in.
    claim: Mutex<Option<u32>>,
    local: Lent<sockaddr_storage>,
    remote: Lent<sockaddr_storage>,
    private_data: Lent<[u8; ACCEPT_DATA_BYTES]>,
}

impl Object for Ep {
    fn handle_type(&self) -> u32 {
        DAT_HANDLE_TYPE_EP
    }

    fn adapter(&self) -> &Adapter {
        &self.zone.adapter
    }

    fn check_unused(&self) -> Outcome {
        self.check_unclaimed()
    }
}

impl Kind for Ep {
    const INVALID: Failure = Failure::handle(DAT_INVALID_HANDLE_EP);
}

control_calls!(
    pub fn create(
        adapter: Handle,
        zone: Handle,
        receives: Handle,
        requests: Handle,
        connection: Handle,
        wanted: Option<&dat_ep_attr>,
        made: Option<&mut Handle>,
    ) {
        let (zone, ties) =
            (Zone::find_in(adapter, zone)?, Ties { receives, requests, connection, srq: NULL_HANDLE });
        Ep::create(zone, Plan::new(ties, wanted, 6)?, given(made, 7)?)
    }

    pub fn create_with_srq(
        adapter: Handle,
        zone: Handle,
        receives: Handle,
        requests: Handle,
        connection: Handle,
        srq: Handle,
        wanted: Option<&dat_ep_attr>,
        made: Option<&mut Handle>,
    ) {
        let (zone, ties) = (Zone::find_in(adapter, zone)?, Ties { receives, requests, connection, srq });
        handles::find::<Srq>(srq)?;
        Ep::create(zone, Plan::new(ties, wanted, 7)?, given(made, 8)?)
    }

    pub fn modify(handle: Handle, mask: u64, new: Option<&dat_ep_param>) {
        const CHANGEABLE: u64 = DAT_EP_FIELD_PZ_HANDLE
            | DAT_EP_FIELD_RECV_EVD_HANDLE
            | DAT_EP_FIELD_REQUEST_EVD_HANDLE
            | DAT_EP_FIELD_CONNECT_EVD_HANDLE
            | DAT_EP_FIELD_EP_ATTR_ALL;
        let ep = handles::find::<Ep>(handle)?;
        require(mask & !CHANGEABLE == 0, 2)?;
        let new = given(new, 3)?;
        ep.exclusively(|old| old.modify(mask, new))
    }

    pub fn free(handle: Handle) {
        handles::free::<Ep>(handle)
    }
);

impl Ep {
    fn create(zone: Arc<Zone>, plan: Plan, made: &mut Handle) -> Outcome {
        let own = address::to_c(zone.adapter.site.address);
        let notes = Arc::new(Notes {
            turn: Mutex::default(),
            claim: Mutex::default(),
            local: Lent::new(own),
            remote: Lent::new(own),
            private_data: Lent::new([0; _]),
        });
        *made = handles::create(|handle| {
            let endpoint = Arc::new(plan.build(&zone, handle)?);
            Ok(Self { endpoint, zone, plan, capacities: plan.capacities(), notes })
        })?;
        Ok(())
    }

    /// Runs `work` on what is behind the handle now, which no other thread replaces meanwhile.
    fn exclusively(&self, work: impl FnOnce(&Self) -> Outcome) -> Outcome {
        let _turn = self.notes.turn.lock();
        work(&*handles::find(*self.endpoint.tag())?)
    }

    fn modify(&self, mask: u64, new: &dat_ep_param) -> Outcome {
        if self.endpoint.status()?.phase != Phase::Unconnected {
            return Err(self.wrong_state());
        }
        let handle = *self.endpoint.tag();
        let zone = if mask & DAT_EP_FIELD_PZ_HANDLE == 0 { self.zone.handle } else { new.pz_handle };
        let (zone, plan) = (Zone::find_in(self.adapter().handle, zone)?, self.plan.modified(mask, new)?);
        let shape = |plan: &Plan| (plan.ties, plan.capacities(), plan.wakes_only_if_solicited());
        let keeps_qp = Arc::ptr_eq(&zone, &self.zone) && shape(&plan) == shape(&self.plan);
        let check_loses_no_receive = || {
            let is_safe = keeps_qp || self.endpoint.status()?.receives == 0;
            is_safe.then_some(()).ok_or(Failure::state(DAT_INVALID_STATE_EP_NOTREADY))
        };
        check_loses_no_receive()?;
        let endpoint = if keeps_qp { self.endpoint.clone() } else { Arc::new(plan.build(&zone, handle)?) };
        let modified =
            Self { endpoint, zone, plan, capacities: plan.capacities(), notes: self.notes.clone() };
        // Another thread may have posted while the QP was being made.
        handles::replace(handle, modified, check_loses_no_receive)
    }

    /// The copy lasts until the endpoint is freed, or has another event with private data.
    pub fn keep_private_data(&self, bytes: &[u8]) -> *mut c_void {
        self.notes.private_data.lend(address::padded(bytes))
    }

    pub fn reserve(&self) -> Outcome<Reservation> {
        let (phase, mut claim) = (self.endpoint.status()?.phase, self.notes.claim.lock());
        if phase != Phase::Unconnected || claim.is_some() {
            drop(claim);
            return Err(self.wrong_state());
        }
        *claim = Some(DAT_EP_STATE_RESERVED);
        Ok(Reservation { endpoint: *self.endpoint.tag(), notes: self.notes.clone() })
    }

    pub fn check_unclaimed(&self) -> Outcome {
        let is_claimed = self.notes.claim.lock().is_some();
        if is_claimed { Err(self.wrong_state()) } else { Ok(()) }
    }

    fn state_in(&self, phase: Phase) -> u32 {
        match phase {
            Phase::Unconnected => self.notes.claim.lock().unwrap_or(DAT_EP_STATE_UNCONNECTED),
            Phase::Connecting => DAT_EP_STATE_ACTIVE_CONNECTION_PENDING,
            Phase::Accepting => DAT_EP_STATE_COMPLETION_PENDING,
            Phase::Connected => DAT_EP_STATE_CONNECTED,
            Phase::Disconnecting => DAT_EP_STATE_DISCONNECT_PENDING,
            Phase::Disconnected => DAT_EP_STATE_DISCONNECTED,
        }
    }

    /// Names the state that it is in.
    fn wrong_state(&self) -> Failure {
        Failure::state(match self.endpoint.status().map(|status| self.state_in(status.phase)) {
            Ok(DAT_EP_STATE_RESERVED) => DAT_INVALID_STATE_EP_RESERVED,
            Ok(DAT_EP_STATE_PASSIVE_CONNECTION_PENDING) => DAT_INVALID_STATE_EP_PASSCONNPENDING,
            Ok(DAT_EP_STATE_ACTIVE_CONNECTION_PENDING) => DAT_INVALID_STATE_EP_ACTCONNPENDING,
            Ok(DAT_EP_STATE_COMPLETION_PENDING) => DAT_INVALID_STATE_EP_COMPLPENDING,
            Ok(DAT_EP_STATE_CONNECTED) => DAT_INVALID_STATE_EP_CONNECTED,
            Ok(DAT_EP_STATE_DISCONNECT_PENDING) => DAT_INVALID_STATE_EP_DISCPENDING,
            Ok(DAT_EP_STATE_DISCONNECTED) => DAT_INVALID_STATE_EP_DISCONNECTED,
            _ => DAT_INVALID_STATE_EP_UNCONNECTED,
        })
    }

    /// Explains the refusal of a call that needs `evd`, whose absence `lack` names.
    #[cold]
    fn refusal(&self, error: Error, evd: Handle, lack: u32) -> Failure {
        match error.errno() {
            Errno::BADFD if evd == NULL_HANDLE => Failure::state(lack),
            Errno::BADFD => self.wrong_state(),
            Errno::NOMEM => Failure::new(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEP),
            errno => errno.into(),
        }
    }
}

/// Keeps an endpoint for one connection request, until this is dropped.
pub struct Reservation {
    pub endpoint: Handle,
    notes: Arc<Notes>,
}

impl Reservation {
    pub fn note_arrival(&self) {
        *self.notes.claim.lock() = Some(DAT_EP_STATE_PASSIVE_CONNECTION_PENDING);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *self.notes.claim.lock() = None;
    }
}
