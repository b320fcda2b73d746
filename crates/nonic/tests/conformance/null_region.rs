//! The null region, which reads as zeroes and forgets what is written (ibv_alloc_null_mr(3)).

use crate::harness::*;

on_every_link![it_gives_zeroes_and_swallows_bytes_at_any_address, it_is_closed_to_peers_and_to_other_pds];

fn nothing(region: &Region, address: u64, length: usize) -> Sge {
    Sge { address, length: length as u32, key: region.local_key() }
}

fn it_gives_zeroes_and_swallows_bytes_at_any_address(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let [here, there] = [&a, &b].map(|end| Region::null(&end.pd).unwrap());
    for (size, address) in FEW_SIZES.into_iter().zip([u64::MAX, 0, 1 << 63, 12345]) {
        let (local, exposed) = (a.buffer(size + 8), b.buffer(size + 8));
        // Only the last word of each is kept.
        a.run(read([nothing(&here, address, size), local.sge(0, 8)], exposed.remote(0)));
        local.assert_gained(0, &exposed.read(size, 8));
        b.receive(0, [nothing(&there, address, size), exposed.sge(0, 8)]);
        a.run(send([local.all()]));
        assert_eq!(b.received().length as usize, size + 8);
        exposed.assert_gained(0, &local.read(size, 8));
        a.run(fetch_add(nothing(&here, address, 8), exposed.remote(0), 0));

        b.receive(0, [exposed.sge(8, size)]);
        a.run(send([nothing(&here, address, size)]));
        b.received();
        exposed.assert_gained(8, &vec![0; size]);
        a.run(write([nothing(&here, address, size)], exposed.remote(0)));
        exposed.assert_gained(0, &vec![0; size]);
    }
}

fn it_is_closed_to_peers_and_to_other_pds(bed: &Testbed) {
    let (near, far) = bed.members();
    let (null, local) = (Region::null(&far.pd).unwrap(), near.buffer(8));
    assert_refused(reregister(&null, Reregistration::default()), Errno::INVAL);
    for (request, _) in one_sided(local.all(), Remote { address: 0, key: null.remote_key() }) {
        let (a, _b) = near.pair(&far, Rc);
        a.assert_ends(request, Status::RemoteAccess);
    }
    let (stranger, _peer) = far.with_other_pd().pair(&near, Rc);
    stranger.assert_ends(send([nothing(&null, 0, 8)]), Status::LocalProtection);
    let ((b, _a), sge) = (far.pair(&near, Rc), nothing(&null, 0, 8));
    drop(null);
    b.assert_ends(send([sge]), Status::LocalProtection);
}
