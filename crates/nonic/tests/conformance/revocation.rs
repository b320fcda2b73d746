//! Once access has been taken back, none is in flight and none follows.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use crate::harness::Status::Success;
use crate::harness::*;

on_every_link![
    no_write_lands_afterwards,
    no_read_sees_what_is_written_afterwards,
    no_atomic_runs_afterwards,
    a_requesters_own_memory_is_not_written_afterwards,
    a_senders_own_memory_is_not_read_afterwards,
    a_receives_memory_is_not_written_afterwards,
];

const LENGTHS: [usize; 3] = [64, 12 * KIB, 2 * MIB];

/// Everything that a peer's access rests on.
struct Owner {
    qp: Option<Endpoint>,
    buffer: Buffer,
    window: Option<Window>,
    remote: Remote,
}

type Revoke = fn(&mut Owner);

const WAYS: [(Option<WindowKind>, Revoke); 9] = [
    (None, |owner| owner.buffer.deregister()),
    (None, |owner| {
        let change = Reregistration { access: Some(Access::empty()), ..Reregistration::default() };
        reregister(owner.buffer.region(), change).unwrap();
    }),
    (None, |owner| owner.qp().move_to(State::Error)),
    (None, |owner| owner.qp().move_to(State::Reset)),
    (None, |owner| owner.qp = None),
    (None, |owner| owner.qp().qp.modify(&Change::new(Mask::ACCESS_FLAGS, Attributes::default())).unwrap()),
    (Some(WindowKind::Type2), |owner| _ = owner.qp().run(invalidate(owner.remote.key))),
    (Some(WindowKind::Type1), |owner| {
        _ = owner.qp().run(bind(owner.remote.key, Sge::default(), Access::empty()))
    }),
    (Some(WindowKind::Type2), |owner| owner.window = None),
];

impl Owner {
    fn new(qp: Endpoint, length: usize, kind: Option<WindowKind>) -> Self {
        let (buffer, window) = (qp.buffer(length), kind.map(|kind| Window::new(&qp.pd, kind).unwrap()));
        let mut remote = buffer.remote(0);
        if let Some(window) = &window {
            qp.run(bind(window.first_key(), buffer.all(), Access::REMOTE));
            remote.key = window.first_key().next_tag();
        }
        Self { qp: Some(qp), buffer, window, remote }
    }

    fn qp(&self) -> &Endpoint {
        self.qp.as_ref().unwrap()
    }
}

/// Keeps `request` in flight from another thread, runs `revoke` once some have succeeded, and
/// returns when the traffic has ended.
fn under_traffic(a: &Endpoint, request: Request, revoke: impl FnOnce()) {
    let successes = AtomicUsize::new(0);
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..3).for_each(|_| a.post(request.clone()));
            until("the traffic to end", || {
                let has_succeeded = poll(a.send_cq())?.status == Success;
                successes.fetch_add(has_succeeded.into(), SeqCst);
                a.post(request.clone());
                (!has_succeeded).then_some(())
            });
        });
        until("traffic", || (successes.load(SeqCst) > 2).then_some(()));
        revoke();
        thread::sleep(Duration::from_millis(2));
        // A peer that has gone would otherwise be waited for, to the last retry.
        a.move_to(State::Error);
    });
}

fn no_write_lands_afterwards(bed: &Testbed) {
    let (near, far) = bed.members();
    for length in LENGTHS {
        let (source, fresh) = (near.buffer(length), noise(length));
        for (kind, revoke) in WAYS {
            let (a, b) = near.pair(&far, Rc);
            let mut owner = Owner::new(b, length, kind);
            under_traffic(&a, write([source.all()], owner.remote), || {
                revoke(&mut owner);
                write_backwards(&owner.buffer, &fresh);
            });
            owner.buffer.assert_as_expected();
        }
    }
}

fn no_read_sees_what_is_written_afterwards(bed: &Testbed) {
    let (near, far) = bed.members();
    for length in LENGTHS {
        let (target, secret) = (near.buffer(length), noise(length));
        for (kind, revoke) in WAYS {
            let (a, b) = near.pair(&far, Rc);
            let mut owner = Owner::new(b, length, kind);
            let public = owner.buffer.bytes();
            under_traffic(&a, read([target.all()], owner.remote), || {
                revoke(&mut owner);
                write_backwards(&owner.buffer, &secret);
            });
            target.assert_gained(0, &public);
        }
    }
}

fn no_atomic_runs_afterwards(bed: &Testbed) {
    let (near, far) = bed.members();
    let result = near.buffer(8);
    for (kind, revoke) in WAYS {
        let (a, b) = near.pair(&far, Rc);
        let mut owner = Owner::new(b, 8, kind);
        under_traffic(&a, fetch_add(result.all(), owner.remote, 1), || {
            revoke(&mut owner);
            owner.buffer.write(0, &noise(8));
        });
        owner.buffer.assert_as_expected();
    }
}

/// These take back a request's own memory.
const OWN_WAYS: [fn(&Endpoint, &mut Buffer); 2] =
    [|_, own| own.deregister(), |end, _| end.move_to(State::Error)];

fn a_requesters_own_memory_is_not_written_afterwards(bed: &Testbed) {
    let (near, far) = bed.members();
    for (length, revoke) in LENGTHS.into_iter().flat_map(|length| OWN_WAYS.map(|way| (length, way))) {
        let ((a, _b), fresh) = (near.pair(&far, Rc), noise(length));
        let (mut own, source) = (near.buffer(length), far.buffer(length));
        under_traffic(&a, read([own.all()], source.remote(0)), || {
            revoke(&a, &mut own);
            write_backwards(&own, &fresh);
        });
        own.assert_as_expected();
    }
}

fn a_senders_own_memory_is_not_read_afterwards(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    let (near, far) = bed.members();
    for (length, revoke) in LENGTHS.into_iter().flat_map(|length| OWN_WAYS.map(|way| (length, way))) {
        let ((a, b), secret) = (near.pair(&far, Rc), noise(length));
        let (mut own, target) = (near.buffer(length), far.buffer(length));
        let public = own.bytes();
        (1..DEPTH).for_each(|_| b.receive(0, [target.all()]));
        under_traffic(&a, send([own.all()]), || {
            revoke(&a, &mut own);
            write_backwards(&own, &secret);
            b.receive(0, [target.all()]);
        });
        b.move_to(State::Error);
        target.assert_gained(0, &public);
    }
}

fn a_receives_memory_is_not_written_afterwards(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    let (near, far) = bed.members();
    for (length, revoke) in LENGTHS.into_iter().flat_map(|length| OWN_WAYS.map(|way| (length, way))) {
        let ((a, b), fresh) = (near.pair(&far, Rc), noise(length));
        let (source, mut own) = (near.buffer(length), far.buffer(length));
        (0..DEPTH).for_each(|_| b.receive(0, [own.all()]));
        under_traffic(&a, send([source.all()]), || {
            revoke(&b, &mut own);
            write_backwards(&own, &fresh);
        });
        own.assert_as_expected();
    }
}

/// A copy that is still under way runs forwards, so this is sure to cross it.
fn write_backwards(buffer: &Buffer, bytes: &[u8]) {
    bytes.chunks(4096).enumerate().rev().for_each(|(nth, chunk)| buffer.write(4096 * nth, chunk));
}
