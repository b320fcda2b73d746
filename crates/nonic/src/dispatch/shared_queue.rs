//! An SRQ whose receives complete on the dispatcher of whichever endpoint takes them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use nonic_os::Errno;
use nonic_os::biased::BiasedMutex;

use super::event::{Consumer, Refused};
use super::hub::{Hub, HubCore, Key, Member};
use super::ledger;
use crate::error::{Error, Result, require};
use crate::verbs::context::{Cookie, Pd};
use crate::verbs::srq::{Srq, SrqAttributes};
use crate::verbs::work::Sge;

pub struct SharedQueue<C: Consumer> {
    pub(super) srq: Arc<Srq>,
    pub(super) endpoints: AtomicUsize,
    cookies: BiasedMutex<Cookies<C::Cookie>>,
    pub(super) key: Key,
    hub: Arc<HubCore<C>>,
}

/// Endpoints finish their receives in any order, so each has a numbered place.
struct Cookies<T> {
    depth: usize,
    places: Vec<Option<T>>,
    vacant: Vec<usize>,
}

impl<C: Consumer> SharedQueue<C> {
    pub fn new(hub: &Hub<C>, pd: &Arc<Pd>, depth: u32, max_sges: u32, tag: C::Tag) -> Result<Arc<Self>> {
        require(Arc::ptr_eq(pd.context(), hub.context()), "the PD belongs to another opened device")?;
        let (hub, key) = (hub.core.clone(), hub.core.new_key());
        let srq = Srq::new(pd, depth, max_sges, Cookie(key.0))?;
        hub.enrol(key, Member::SharedQueue(tag))?;
        let depth = depth as usize;
        let cookies = Cookies { depth, places: Vec::with_capacity(depth), vacant: Vec::with_capacity(depth) };
        Ok(Arc::new(Self { srq, endpoints: 0.into(), cookies: BiasedMutex::new(cookies), key, hub }))
    }

    #[inline]
    pub fn post(&self, sges: &[Sge], cookie: C::Cookie) -> std::result::Result<(), Refused<C::Cookie>> {
        if let Err(error) = self.hub.check_not_inherited() {
            return Err(Refused { error, returned: cookie });
        }
        let mut cookies = self.cookies.lock();
        let place = cookies.vacant.last().copied().unwrap_or(cookies.places.len());
        let posted = if cookies.len() < cookies.depth {
            self.srq.post(ledger::receive_id(place as u64), sges)
        } else {
            Err(Error::new(Errno::NOMEM, "the shared queue is full: dequeue its completions first"))
        };
        match posted {
            Err(error) => return Err(Refused { error, returned: cookie }),
            Ok(()) if cookies.vacant.pop().is_some() => cookies.places[place] = Some(cookie),
            Ok(()) => cookies.places.push(Some(cookie)),
        }
        Ok(())
    }

    /// Changes both or neither. Falling below the limit raises `SrqLimitReached`, once.
    pub fn modify(&self, depth: Option<u32>, limit: Option<u32>) -> Result<()> {
        self.hub.check_not_inherited()?;
        let mut cookies = self.cookies.lock();
        self.srq.modify(depth, limit)?;
        cookies.depth = depth.map_or(cookies.depth, |depth| depth as usize);
        Ok(())
    }

    pub fn query(&self) -> Result<SrqAttributes> {
        self.srq.query()
    }

    /// How many receives have been posted, and not yet taken off a CQ.
    pub fn outstanding(&self) -> Result<usize> {
        self.hub.check_not_inherited().map(|()| self.cookies.lock().len())
    }

    pub fn check_unused(&self) -> Result<()> {
        let is_unused = self.endpoints.load(Ordering::Relaxed) == 0;
        if is_unused { Ok(()) } else { Err(Error::new(Errno::BUSY, "an endpoint uses the shared queue")) }
    }

    #[inline]
    pub(super) fn redeem(&self, place: u64) -> Option<C::Cookie> {
        let mut cookies = self.cookies.lock();
        let cookie = cookies.places.get_mut(place as usize)?.take()?;
        cookies.vacant.push(place as usize);
        Some(cookie)
    }
}

impl<T> Cookies<T> {
    fn len(&self) -> usize {
        self.places.len() - self.vacant.len()
    }
}

impl<C: Consumer> Drop for SharedQueue<C> {
    fn drop(&mut self) {
        self.hub.withdraw(self.key);
    }
}
