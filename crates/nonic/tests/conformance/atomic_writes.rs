//! Atomic write: eight aligned bytes that land as one.

use crate::harness::Status::{RemoteAccess, RemoteInvalidRequest, Success};
use crate::harness::*;

on_every_link_but_iwarp![
    it_needs_only_the_right_to_write,
    it_keeps_its_place_among_other_requests,
    a_bad_address_or_a_missing_right_changes_nothing,
];

on_one_host![unreliable_transports_refuse_it];

fn it_needs_only_the_right_to_write(bed: &Testbed) {
    let (near, far) = bed.members();
    let (a, b) = connect_with(near.endpoint(Rc), far.endpoint(Rc), |path| path.access = Access::REMOTE_WRITE);
    let exposed = b.buffer_with(24, Access::LOCAL_WRITE | Access::REMOTE_WRITE);
    let completion = a.run(atomic_write(exposed.remote(8), 0x0102_0304_0506_0708));
    assert_eq!((completion.opcode, completion.length), (Opcode::AtomicWrite, 8));
    exposed.assert_gained(8, &0x0102_0304_0506_0708u64.to_ne_bytes());
    b.assert_quiet();
}

fn it_keeps_its_place_among_other_requests(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (source, results, exposed) = (a.buffer(100 * KIB), a.buffer(400), b.buffer(100 * KIB));
    a.post_list((0..50).flat_map(|nth| {
        let (word, result) = (exposed.remote(0), results.sge(8 * nth, 8));
        [write([source.all()], word), atomic_write(word, nth as u64), fetch_add(result, word, 1)]
    }));
    a.assert_sends(all(0..150, Success));
    (0..50).for_each(|nth| assert_eq!(results.word(8 * nth), nth as u64));
}

fn a_bad_address_or_a_missing_right_changes_nothing(bed: &Testbed) {
    let (near, far) = bed.members();
    let (open, closed) = (far.buffer(20), far.buffer_with(8, EVERY_RIGHT - Access::REMOTE_WRITE));
    for (word, access, status) in [
        (open.remote(4), Access::REMOTE, RemoteInvalidRequest),
        (open.remote(0), Access::REMOTE - Access::REMOTE_WRITE, RemoteInvalidRequest),
        (open.remote(16), Access::REMOTE, RemoteAccess),
        (closed.remote(0), Access::REMOTE, RemoteAccess),
    ] {
        let (a, b) = connect_with(near.endpoint(Rc), far.endpoint(Rc), |path| path.access = access);
        a.assert_ends(atomic_write(word, 1), status);
        b.await_state(State::Error);
        [&open, &closed].iter().for_each(|buffer| buffer.assert_as_expected());
    }
}

fn unreliable_transports_refuse_it(bed: &Testbed) {
    for transport in [Uc, Ud] {
        let (a, b) = bed.pair(transport);
        let exposed = b.buffer(8);
        assert_refused(a.try_post(atomic_write(exposed.remote(0), 1).to(a.address_of(&b))), Errno::INVAL);
    }
}
