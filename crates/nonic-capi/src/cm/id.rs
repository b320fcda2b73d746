//! Making, moving and destroying IDs, and keeping their C structs up to date.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use nonic::raw::cm::{Channel, Id, PortSpace, Route};
use nonic::raw::{AddressVector, Cookie};
use nonic_os::sync::{Mutex, MutexGuard};

use super::address::Address;
use super::{addrinfo, channel, defaults, synchronous};
use crate::abi::*;
use crate::entry::{Errno, given, insist, meaningless};
use crate::handles::{self, Found, Kind};
use crate::verbs::qp::QueuePair;
use crate::verbs::qp::attributes;

/// A path record's selector for "this value and no other".
const EXACTLY: u8 = 2;
/// The code of 100 Gb/s, which is the port's rate.
const PORT_RATE: u8 = 16;

pub struct CmId {
    id: Id,
    extras: Mutex<Extras>,
}

/// What librdmacm's conveniences need to remember.
#[derive(Default)]
pub struct Extras {
    /// It has a channel of its own, and its calls wait for their events.
    pub is_synchronous: bool,
    /// What `qp` in the C struct was when the ID last learned of it. The program may have freed
    /// that QP since, and another may have its address.
    pub known_qp: *mut ibv_qp,
    /// A listener makes a QP like this for each request.
    pub qp_template: Option<ibv_qp_init_attr>,
    pub found_addresses: Option<*mut rdma_addrinfo>,
}

// SAFETY: the pointers are handles and an allocation, which any thread may use.
unsafe impl Send for Extras {}

#[repr(C)]
pub struct Whole {
    id: rdma_cm_id,
    path: ibv_sa_path_rec,
}

impl Kind for CmId {
    type C = rdma_cm_id;
    type Whole = Whole;

    const NOUN: &str = "CM ID";

    fn stop(&self) {
        self.id.stop();
    }
}

/// A live ID. Destroying it waits for this, so do not hold one while blocked.
pub struct Handle {
    found: Found<CmId>,
    pointer: *mut rdma_cm_id,
}

impl Handle {
    pub fn find(pointer: *mut rdma_cm_id) -> Result<Self, Errno> {
        Ok(Self { found: handles::find(pointer)?, pointer })
    }

    pub fn id(&self) -> &Id {
        &self.found.id
    }

    pub fn extras(&self) -> MutexGuard<'_, Extras> {
        self.found.extras.lock()
    }

    /// Works on the C struct, which the program does not change during a call on the same ID.
    pub fn c<T>(&self, work: impl FnOnce(&mut rdma_cm_id) -> T) -> T {
        // SAFETY: the struct is live while it is found.
        work(unsafe { &mut *self.pointer })
    }

    /// The ID, managing whichever QP is in the C struct. Programs store into that field themselves.
    pub fn with_qp(&self) -> Result<&Id, Errno> {
        let qp = self.c(|c| c.qp);
        if std::mem::replace(&mut self.extras().known_qp, qp) != qp {
            self.id().set_managed(handles::find::<QueuePair>(qp).ok().map(|found| found.qp.number()))?;
        }
        Ok(self.id())
    }

    pub fn show_qp_state(&self) {
        attributes::refresh_state(self.c(|c| c.qp));
    }

    /// Copies the addresses, the device and the path into the C struct.
    pub fn show_route(&self) -> Result<(), Errno> {
        let route = self.id().route()?;
        let place = route
            .passage
            .map(|passage| defaults::get(passage.from.device()).map(|defaults| (passage, defaults)))
            .transpose()?;
        let path = route.vector.map(|vector| path_record(&route, &vector));
        // SAFETY: the C struct is the start of a live `Whole`.
        let path_place = unsafe { &raw mut (*self.pointer.cast::<Whole>()).path };
        self.c(|c| {
            let addresses = &mut c.route.addr;
            for (socket, storage) in
                [(route.local, &mut addresses.src_storage), (route.remote, &mut addresses.dst_storage)]
            {
                socket.into_iter().for_each(|socket| {
                    *storage = Address { socket, is_gid: route.is_addressed_by_gid }.to_c(c.ps).0
                });
            }
            if let Some((gid, (passage, defaults))) = route.local_gid.zip(place) {
                let dgid = ibv_gid { raw: route.remote_gid.unwrap_or_default().0 };
                addresses.addr =
                    rdma_ib_addr { sgid: ibv_gid { raw: gid.0 }, dgid, pkey: passage.pkey.0.to_be() };
                (c.verbs, c.port_num) = (defaults.context, passage.from.number());
                c.pd = if c.pd.is_null() { defaults.pd } else { c.pd };
            }
            if let Some(path) = path {
                // SAFETY: as above, and this is not the part that `c` borrows.
                unsafe { path_place.write(path) };
                (c.route.path_rec, c.route.num_paths) = (path_place, 1);
            }
        });
        Ok(())
    }
}

pub fn path_record(route: &Route, vector: &AddressVector) -> ibv_sa_path_rec {
    let global = vector.global.unwrap_or_default();
    ibv_sa_path_rec {
        dgid: ibv_gid { raw: route.remote_gid.unwrap_or_default().0 },
        sgid: ibv_gid { raw: route.local_gid.unwrap_or_default().0 },
        dlid: vector.lid.0.to_be(),
        slid: route.local_lid.0.to_be(),
        hop_limit: global.hop_limit,
        traffic_class: global.traffic_class,
        reversible: 1,
        numb_path: 1,
        pkey: route.passage.unwrap_or_default().pkey.0.to_be(),
        sl: vector.service_level,
        mtu_selector: EXACTLY,
        mtu: route.mtu as u8,
        rate_selector: EXACTLY,
        rate: PORT_RATE,
        packet_life_time_selector: EXACTLY,
        // An ACK has to go there and back.
        packet_life_time: route.ack_timeout.code().saturating_sub(1),
        ..ibv_sa_path_rec::default()
    }
}

export!(
    fn rdma_create_id(
        channel: *mut rdma_event_channel,
        id: Option<&mut *mut rdma_cm_id>,
        context: *mut c_void,
        space: u32,
    ) -> MinusOne<()> {
        let id = given(id)?;
        let qp_type = if matches!(space, RDMA_PS_UDP | RDMA_PS_IPOIB) { IBV_QPT_UD } else { IBV_QPT_RC };
        *id = create(rdma_cm_id { channel, context, ps: space, qp_type, ..rdma_cm_id::default() })?;
        Ok(())
    }

    /// Returns once every event of the ID that was read has been acknowledged.
    fn rdma_destroy_id(id: *mut rdma_cm_id) -> MinusOne<()> {
        destroy(id)
    }

    /// Returns once every event that was read from the old channel has been acknowledged.
    fn rdma_migrate_id(id: *mut rdma_cm_id, to: *mut rdma_event_channel) -> MinusOne<()> {
        let handle = Handle::find(id)?;
        let (from, was_synchronous) = (handle.c(|c| c.channel), handle.extras().is_synchronous);
        insist(!was_synchronous || !to.is_null(), "the ID is already synchronous")?;
        let read_before = on_channel(to, |pointer, channel| {
            synchronous::release_event(&handle);
            handle.id().hold_events()?;
            let read_before = handle.found.read_events().lent();
            handle.c(|c| c.channel = pointer);
            handle.id().migrate(channel, Cookie(id as usize))?;
            Ok(read_before)
        })?;
        handle.extras().is_synchronous = to.is_null();
        handle.found.read_events().wait_for(read_before);
        if was_synchronous { channel::destroy(from) } else { Ok(()) }
    }
);

/// A new ID with the channel, context, port space and QP type of `fields`.
pub fn create(fields: rdma_cm_id) -> Result<*mut rdma_cm_id, Errno> {
    let space = match fields.ps {
        RDMA_PS_TCP => PortSpace::Tcp,
        RDMA_PS_UDP => PortSpace::Udp,
        RDMA_PS_IB => PortSpace::Ib,
        RDMA_PS_IPOIB => PortSpace::Ipoib,
        other => return Err(meaningless("the port space", other)),
    };
    let (transport, device) = (super::transport(fields.qp_type)?, defaults::any_device()?);
    wrap(fields, |channel, cookie| Id::new(&device, space, transport, channel, cookie))
}

/// Gives a C struct to the ID that `make` returns. With no channel in `fields`, it is synchronous.
pub fn wrap(
    fields: rdma_cm_id,
    make: impl FnOnce(&Arc<Channel>, Cookie) -> nonic::raw::Result<Id>,
) -> Result<*mut rdma_cm_id, Errno> {
    on_channel(fields.channel, |pointer, channel| {
        handles::create(ptr::null_mut(), |place| {
            let id = make(channel, Cookie(place as usize))?;
            let extras = Mutex::new(Extras { is_synchronous: fields.channel.is_null(), ..Extras::default() });
            Ok((
                Whole { id: rdma_cm_id { channel: pointer, ..fields }, path: ibv_sa_path_rec::default() },
                CmId { id, extras },
            ))
        })
    })
}

/// Runs `work` with `channel`, or if that is null with a new one, which is kept only on success.
fn on_channel<T>(
    channel: *mut rdma_event_channel,
    work: impl FnOnce(*mut rdma_event_channel, &Arc<Channel>) -> Result<T, Errno>,
) -> Result<T, Errno> {
    if !channel.is_null() {
        return work(channel, &channel::find(channel)?);
    }
    let own = channel::create()?;
    work(own, &channel::find(own)?).inspect_err(|_| _ = channel::destroy(own))
}

/// Ends the IDs on a channel that is being destroyed, as the kernel does when its descriptor closes.
pub fn stop_all_on(channel: *mut rdma_event_channel) {
    let handles = handles::all::<CmId>().into_iter().filter_map(|id| Handle::find(id).ok());
    handles.filter(|handle| handle.c(|c| c.channel) == channel).for_each(|handle| handle.id().stop());
}

pub fn destroy(id: *mut rdma_cm_id) -> Result<(), Errno> {
    let handle = Handle::find(id)?;
    synchronous::release_event(&handle);
    let (channel, extras) = (handle.c(|c| c.channel), std::mem::take(&mut *handle.extras()));
    drop(handle);
    handles::destroy::<CmId>(id)?;
    // SAFETY: the result came from our own look-up, and the program never took it.
    unsafe { addrinfo::rdma_freeaddrinfo(extras.found_addresses.unwrap_or_default()) };
    if extras.is_synchronous { channel::destroy(channel) } else { Ok(()) }
}
