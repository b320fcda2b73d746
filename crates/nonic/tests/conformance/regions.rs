//! Registering memory, as ibv_reg_mr(3) and ibv_rereg_mr(3) have it.

use std::collections::HashSet;

use rustix::mm::MprotectFlags;

use crate::harness::Status::*;
use crate::harness::*;

on_every_link![
    remote_changes_need_local_write_access,
    memory_that_cannot_be_accessed_gives_efault,
    an_impossible_extent_is_invalid,
    requests_name_a_region_by_its_iova_or_from_zero,
    overlapping_regions_are_independent,
    a_stale_key_opens_nothing_and_is_not_soon_given_again,
    a_posted_request_whose_region_has_gone_fails,
    reregistering_changes_the_rights_the_extent_or_the_pd,
    a_refused_reregistration_leaves_the_region_as_it_was,
    a_responders_unmapped_memory_is_an_access_violation,
    a_long_requests_own_unmapped_memory_is_a_protection_error,
];

fn remote_changes_need_local_write_access(bed: &Testbed) {
    let (member, pages) = (bed.member(), Pages::new(1));
    for right in [Access::REMOTE_WRITE, Access::REMOTE_ATOMIC] {
        assert_refused(pages.register(&member, 0..1, right), Errno::INVAL);
        pages.register(&member, 0..1, right | Access::LOCAL_WRITE).unwrap();
    }
    pages.register(&member, 0..1, Access::REMOTE_READ).unwrap();
}

fn memory_that_cannot_be_accessed_gives_efault(bed: &Testbed) {
    let (member, page) = (bed.member(), page_size());
    let pages = Pages::new(6 * page);
    pages.protect(page..2 * page, MprotectFlags::READ);
    pages.protect(2 * page..3 * page, MprotectFlags::empty());
    pages.unmap(4 * page..5 * page);
    for (range, access, refusal) in [
        (0..page, Access::LOCAL_WRITE, None),
        (0..page + 1, Access::LOCAL_WRITE, Some(Errno::FAULT)),
        (0..2 * page, Access::REMOTE_READ, None),
        (0..2 * page + 1, Access::REMOTE_READ, Some(Errno::FAULT)),
        (3 * page..6 * page, Access::empty(), Some(Errno::FAULT)),
        (5 * page - 1..6 * page, Access::empty(), Some(Errno::FAULT)),
        (5 * page..6 * page, EVERY_RIGHT, None),
    ] {
        assert_eq!(errno(pages.register(&member, range.clone(), access)), refusal, "{range:?}");
    }
}

fn an_impossible_extent_is_invalid(bed: &Testbed) {
    let (member, pages) = (bed.member(), Pages::new(1));
    let good = pages.extent(0..100);
    for bad in
        [Extent { length: usize::MAX, ..good }, Extent { length: 0, ..good }, Extent { iova: 1, ..good }]
    {
        assert_refused(register(&member, bad, Access::empty()), Errno::INVAL);
    }
}

fn requests_name_a_region_by_its_iova_or_from_zero(bed: &Testbed) {
    let (near, far) = bed.members();
    let high = 0xffff_8000_0000_0000;
    for (iova, access, base) in
        [(high, EVERY_RIGHT, high), (0, EVERY_RIGHT, 0), (high, EVERY_RIGHT | Access::ZERO_BASED, 0)]
    {
        let ((a, b), size) = (near.pair(&far, Rc), 100 * KIB);
        let (source, target) = (a.buffer(2 * size), b.buffer(2 * size + 8));
        let [own, theirs] = [(&a, &source), (&b, &target)]
            .map(|(end, buffer)| register(end, Extent { iova, ..buffer.extent() }, access).unwrap());
        let sge = |region: &Region, at: usize, length: usize| Sge {
            address: base + at as u64,
            length: length as u32,
            key: region.local_key(),
        };
        let remote = |at: usize| Remote { address: base + at as u64, key: theirs.remote_key() };

        b.receive(0, [sge(&theirs, 0, size)]);
        a.run(send([sge(&own, 0, size)]));
        a.run(write([sge(&own, size, size)], remote(size)));
        target.assert_gained(0, &source.bytes());
        a.run(fetch_add(sge(&own, 0, 8), remote(2 * size), 0));
        a.run(read([sge(&own, 8, 8)], remote(2 * size)));
        source.assert_gained(0, &target.read(2 * size, 8).repeat(2));
        a.assert_ends(
            read([source.sge(0, 8)], Remote { key: theirs.remote_key(), ..target.remote(0) }),
            RemoteAccess,
        );
    }
}

fn overlapping_regions_are_independent(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (source, mut target) = (a.buffer(100), b.buffer(100));
    let second = register(&b, target.extent(), EVERY_RIGHT).unwrap();
    target.deregister();
    a.run(write([source.all()], Remote { key: second.remote_key(), ..target.remote(0) }));
    target.assert_gained(0, &source.bytes());
}

fn a_stale_key_opens_nothing_and_is_not_soon_given_again(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (source, mut target) = (a.buffer(100), b.buffer(100));
    a.run(write([source.sge(0, 50)], target.remote(0)));
    target.deregister();
    let again = || register(&b, target.extent(), EVERY_RIGHT).unwrap();
    let mut keys: HashSet<_> = (0..10_000).map(|_| again().remote_key().0).collect();
    assert!(keys.insert(target.remote(0).key.0) && keys.len() == 10_001);
    let _successor = again();
    a.assert_ends(write([source.all()], target.remote(0)), RemoteAccess);
    target.assert_gained(0, &source.read(0, 50));
}

fn a_posted_request_whose_region_has_gone_fails(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (source, mut target) = (a.buffer(100), b.buffer(100));
    b.receive(0, [target.all()]);
    target.deregister();
    a.assert_ends(send([source.all()]), RemoteOperation);
    b.assert_receives([(0, LocalProtection)]);
    target.assert_as_expected();
}

fn reregistering_changes_the_rights_the_extent_or_the_pd(bed: &Testbed) {
    let (near, far) = bed.members();
    let (source, first, second) = (near.buffer(64), far.buffer_with(64, Access::LOCAL_WRITE), far.buffer(64));
    let (region, other) = (first.region(), far.with_other_pd());
    let assert_write = |owner: &Member, onto: &Buffer, status| {
        let (a, _b) = near.pair(owner, Rc);
        source.write(0, &noise(64));
        a.assert_ends(write([source.all()], Remote { key: region.remote_key(), ..onto.remote(0) }), status);
        onto.assert_gained(0, &source.read(0, if status == Success { 64 } else { 0 }));
    };
    assert_write(&far, &first, RemoteAccess);
    reregister(region, Reregistration { access: Some(EVERY_RIGHT), ..Default::default() }).unwrap();
    assert_write(&far, &first, Success);

    reregister(region, Reregistration { extent: Some(second.extent()), ..Default::default() }).unwrap();
    assert_write(&far, &first, RemoteAccess);
    assert_write(&far, &second, Success);

    reregister(region, Reregistration { pd: Some(other.pd.clone()), ..Default::default() }).unwrap();
    assert_write(&far, &second, RemoteAccess);
    assert_write(&other, &second, Success);
}

fn a_refused_reregistration_leaves_the_region_as_it_was(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (source, target, gone) = (a.buffer(64), b.buffer(64), Pages::new(1).extent(0..64));
    for (change, refusal) in [
        (Reregistration { access: Some(Access::REMOTE_WRITE), ..Default::default() }, Errno::INVAL),
        (Reregistration { extent: Some(gone), ..Default::default() }, Errno::FAULT),
        (Reregistration { pd: Some(b.with_other_context().pd), ..Default::default() }, Errno::INVAL),
    ] {
        assert_refused(reregister(target.region(), change), refusal);
    }
    a.run(write([source.all()], target.remote(0)));
    target.assert_gained(0, &source.bytes());
}

/// An adapter pins pages and would carry on. This device does not, so it must fail and not crash.
fn a_responders_unmapped_memory_is_an_access_violation(bed: &Testbed) {
    let ((near, far), page) = (bed.members(), page_size());
    for size in [8, page, 64 * page] {
        let (own, target) = (near.buffer(size), far.unpinned_buffer(64 * page));
        target.unmap(63 * page, page);
        let (whole, word) = (one_sided(own.all(), target.remote(64 * page - size)), target.remote(63 * page));
        for request in [whole[0].0.clone(), whole[1].0.clone(), fetch_add(own.sge(0, 8), word, 1)] {
            let (a, b) = near.pair(&far, Rc);
            a.assert_ends(request, RemoteAccess);
            b.assert_failed(AsyncKind::QpAccessViolation);
        }
    }
}

fn a_long_requests_own_unmapped_memory_is_a_protection_error(bed: &Testbed) {
    let ((near, far), page) = (bed.members(), page_size());
    for hole in [0, 31, 63] {
        let (holed, whole) = (near.unpinned_buffer(64 * page), far.buffer(64 * page));
        holed.unmap(hole * page, page);
        let (sges, remote) = ([holed.all()], whole.remote(0));
        for request in [send(sges), write(sges, remote), write_immediate(sges, remote), read(sges, remote)] {
            let (a, b) = near.pair(&far, Rc);
            b.receive(0, [whole.all()]);
            a.assert_ends(request, LocalProtection);
            b.assert_spared_but_on_iwarp([0]);
        }
        let (a, b) = near.pair(&far, Rc);
        a.receive(0, sges);
        b.assert_ends(send([whole.all()]), RemoteOperation);
        a.assert_receives([(0, LocalProtection)]);
    }
}
