//! Connection requests. Each gets its handle when its event is taken, and loses it when it is answered.

use std::ffi::c_int;
use std::sync::Arc;

use libc::sockaddr_storage;
use nonic::raw::dispatch::{ACCEPT_DATA_BYTES, CONNECT_DATA_BYTES, ConnectionRequest, REJECT_DATA_BYTES};
use nonic_os::sync::Mutex;

use super::Dat;
use super::abi::*;
use super::adapter::Adapter;
use super::address::{self, Lent};
use super::endpoint::{Ep, Reservation};
use super::entry::{given, private_data, query_result};
use super::failure::{Failure, Outcome};
use super::handles::{self, Kind, Object};
use super::service_point::{Public, Reserved};

/// libdaplofa starts a rejection's private data with the versions of DAT and of itself, and skips them.
pub const REJECT_HEADER: [u8; 4] = [2, 0, 2, 0];

struct Cr {
    unanswered: Mutex<Option<Unanswered>>,
    local: Lent<sockaddr_storage>,
    remote: Lent<sockaddr_storage>,
    private_data: Lent<[u8; CONNECT_DATA_BYTES]>,
    adapter: Arc<Adapter>,
}

struct Unanswered {
    request: ConnectionRequest<Dat>,
    reservation: Option<Reservation>,
}

impl Object for Cr {
    fn handle_type(&self) -> u32 {
        DAT_HANDLE_TYPE_CR
    }

    fn adapter(&self) -> &Adapter {
        &self.adapter
    }
}

impl Kind for Cr {
    const INVALID: Failure = Failure::handle(DAT_INVALID_HANDLE_CR);
}

pub fn receive(
    adapter: &Arc<Adapter>,
    request: ConnectionRequest<Dat>,
) -> Outcome<dat_cr_arrival_event_data> {
    let sp_handle = request.service_point;
    let (conn_qual, reservation) =
        match (handles::find::<Public>(sp_handle), handles::find::<Reserved>(sp_handle)) {
            (Ok(public), _) => (public.0.qualifier, None),
            (_, Ok(reserved)) => (reserved.listener.qualifier, reserved.reservation.lock().take()),
            // A request outlives its service point.
            _ => (request.local.port().into(), None),
        };
    reservation.iter().for_each(Reservation::note_arrival);
    let cr = Cr {
        local: Lent::new(address::to_c(request.local.ip())),
        remote: Lent::new(address::to_c(request.remote.ip())),
        private_data: Lent::new(address::padded(&request.parameters.private_data)),
        unanswered: Mutex::new(Some(Unanswered { request, reservation })),
        adapter: adapter.clone(),
    };
    let cr_handle = handles::create(|_| Ok(cr))?;
    let local_ia_address_ptr = handles::find::<Cr>(cr_handle)?.local.pointer();
    Ok(dat_cr_arrival_event_data {
        sp_handle,
        local_ia_address_ptr,
        conn_qual,
        cr_handle,
        truncate_flag: false.into(),
    })
}

control_calls!(
    pub fn query(handle: Handle, mask: u32, result: Option<&mut dat_cr_param>) {
        let cr = handles::find::<Cr>(handle)?;
        let unanswered = cr.unanswered.lock();
        let Unanswered { request, reservation } = unanswered.as_ref().ok_or(Cr::INVALID)?;
        *query_result(mask, DAT_CR_FIELD_ALL, result)? = dat_cr_param {
            remote_ia_address_ptr: cr.remote.pointer(),
            remote_port_qual: request.remote.port().into(),
            private_data_size: CONNECT_DATA_BYTES as c_int,
            private_data: cr.private_data.pointer(),
            local_ep_handle: reservation.as_ref().map_or(NULL_HANDLE, |reservation| reservation.endpoint),
        };
        Ok(())
    }

    /// A request to a reserved service point has its endpoint already, so it may be given null.
    pub fn accept(handle: Handle, endpoint: Handle, size: c_int, data: *const u8) {
        answer(handle, |adapter, unanswered| {
            let Unanswered { request, reservation } = unanswered.as_ref().ok_or(Cr::INVALID)?;
            let ep = match reservation.as_ref().map(|reservation| reservation.endpoint) {
                Some(reserved) if endpoint == NULL_HANDLE || endpoint == reserved => {
                    handles::find::<Ep>(reserved)?
                }
                Some(_) => return Err(Ep::INVALID),
                None => handles::find_in::<Ep>(adapter, endpoint)
                    .and_then(|ep| ep.check_unclaimed().map(|()| ep))?,
            };
            // SAFETY: the consumer passes that much data.
            ep.accept(request, unsafe { private_data(size, data, ACCEPT_DATA_BYTES, 3) }?)
        })
    }

    pub fn reject(handle: Handle, size: c_int, data: *const u8) {
        answer(handle, |_, unanswered| {
            // SAFETY: the consumer passes that much data.
            let data = unsafe { private_data(size, data, REJECT_DATA_BYTES - REJECT_HEADER.len(), 2) }?;
            Ok(unanswered
                .as_ref()
                .ok_or(Cr::INVALID)?
                .request
                .reject(&[&REJECT_HEADER, &data[..]].concat())?)
        })
    }

    pub fn hand_off(handle: Handle, qualifier: u64) {
        answer(handle, |adapter, unanswered| {
            let public = handles::all_in::<Public>(adapter);
            let reserved = handles::all_in::<Reserved>(adapter);
            let open = reserved.iter().filter(|point| point.reservation.lock().is_some());
            let mut listeners = public.iter().map(|point| &point.0).chain(open.map(|point| &point.listener));
            let listener = given(listeners.find(|listener| listener.qualifier == qualifier), 2)?;
            listener.point.hand_over(unanswered.take().ok_or(Cr::INVALID)?.request);
            Ok(())
        })
    }
);

/// If `reply` fails, the request can still be answered.
fn answer(handle: Handle, reply: impl FnOnce(&Adapter, &mut Option<Unanswered>) -> Outcome) -> Outcome {
    let cr = handles::find::<Cr>(handle)?;
    let mut unanswered = cr.unanswered.lock();
    reply(&cr.adapter, &mut unanswered)?;
    *unanswered = None;
    handles::free::<Cr>(handle)
}
