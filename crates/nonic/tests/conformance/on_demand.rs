//! On-demand paging: a page that is not there gives a completion error, and never a signal.

use std::ops::Range;

use rustix::mm::MprotectFlags;

use crate::harness::Status::{Flushed, LocalAccess, LocalProtection, RemoteAccess, RemoteOperation};
use crate::harness::*;

on_every_link![
    every_operation_reaches_pages_that_were_mapped_later,
    a_bad_source_fails_its_request,
    a_bad_place_for_a_result_fails_its_request,
    a_bad_receive_fails_both_ends,
    a_bad_remote_page_is_an_access_error,
    a_read_only_page_can_be_read,
    a_window_is_on_demand_if_its_region_is,
    an_implicit_region_refuses_addresses_that_no_process_has,
    pages_that_go_during_a_stream_end_it;
    not_on_iwarp:
    unreliable_transports_meet_bad_pages_too,
];

on_one_host![only_an_on_demand_region_may_lack_pages, prefetch_checks_its_ranges_and_changes_no_byte];

const ON_DEMAND: Access = EVERY_RIGHT.union(Access::ON_DEMAND);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    Unmapped,
    Forbidden,
    ReadOnly,
}

const UNREADABLE: [Flaw; 2] = [Flaw::Unmapped, Flaw::Forbidden];
const UNWRITABLE: [Flaw; 2] = [Flaw::Unmapped, Flaw::ReadOnly];

/// Memory that ends four words into its last page, so that only its tail can be made bad.
struct Lazy {
    region: Region,
    pages: Pages,
    bytes: Range<usize>,
}

impl Lazy {
    /// The region is made while nothing is mapped. Every other one is implicit.
    fn new(member: &Member, len: usize) -> Self {
        thread_local!(static IS_IMPLICIT: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
        let end = len.next_multiple_of(page_size()) + len.min(32);
        let (pages, whole) = (Pages::new(end), 0..end.next_multiple_of(page_size()));
        pages.unmap(whole.clone());
        let is_implicit = IS_IMPLICIT.replace(!IS_IMPLICIT.get());
        let extent = if is_implicit { Extent::IMPLICIT } else { pages.extent(whole.clone()) };
        let region = register(member, extent, ON_DEMAND).unwrap();
        pages.remap(whole);
        Self { region, pages, bytes: end - len..end }
    }

    fn flawed(member: &Member, len: usize, flaw: Flaw) -> Self {
        let lazy = Self::new(member, len);
        match flaw {
            Flaw::Unmapped => lazy.pages.unmap(lazy.last_page()),
            Flaw::Forbidden => lazy.pages.protect(lazy.last_page(), MprotectFlags::empty()),
            Flaw::ReadOnly => lazy.pages.protect(lazy.last_page(), MprotectFlags::READ),
        }
        lazy
    }

    fn last_page(&self) -> Range<usize> {
        let end = self.bytes.end.next_multiple_of(page_size());
        end - page_size()..end
    }

    fn all(&self) -> Sge {
        Sge { address: self.remote().address, length: self.bytes.len() as u32, key: self.region.local_key() }
    }

    fn remote(&self) -> Remote {
        Remote { address: (self.pages.address + self.bytes.start) as u64, key: self.region.remote_key() }
    }

    fn fill(&self) -> Vec<u8> {
        let bytes = noise(self.bytes.len());
        self.pages.write(self.bytes.start, &bytes);
        bytes
    }

    fn read(&self) -> Vec<u8> {
        self.pages.read(self.bytes.clone())
    }
}

fn cases(flaws: [Flaw; 2]) -> impl Iterator<Item = (usize, Flaw)> {
    FEW_SIZES.into_iter().flat_map(move |size| flaws.map(|flaw| (size, flaw)))
}

fn every_operation_reaches_pages_that_were_mapped_later(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    for size in FEW_SIZES {
        // Each end has an explicit region and an implicit one.
        let (locals, remotes) =
            ([(); 2].map(|()| Lazy::new(&a, size)), [(); 2].map(|()| Lazy::new(&b, size)));
        for (local, remote) in locals.iter().zip(&remotes) {
            let bytes = local.fill();
            b.receive(0, [remote.all()]);
            a.run(send([local.all()]));
            b.received();
            assert_same(&remote.read(), &bytes);

            // The device follows the address, and keeps no hold on the old page.
            [local, remote].iter().for_each(|lazy| lazy.pages.remap(lazy.last_page()));
            let bytes = local.fill();
            a.run(write([local.all()], remote.remote()));
            assert_same(&remote.read(), &bytes);
            let bytes = remote.fill();
            a.run(read([local.all()], remote.remote()));
            assert_same(&local.read(), &bytes);

            let result = Sge { length: 8, ..local.all() };
            a.store_word(remote.remote(), u64::MAX - 1);
            a.run(fetch_add(result, remote.remote(), 3));
            assert_eq!(local.read()[..8], (u64::MAX - 1).to_ne_bytes());
            assert_eq!(remote.read()[..8], 1u64.to_ne_bytes());
        }
    }
}

fn a_bad_source_fails_its_request(bed: &Testbed) {
    let (near, far) = bed.members();
    for (size, flaw) in cases(UNREADABLE) {
        let (source, target) = (Lazy::flawed(&near, size, flaw), far.buffer(size));
        let (sges, remote) = ([source.all()], target.remote(0));
        for request in [send(sges), write(sges, remote), write_immediate(sges, remote)] {
            let (a, b) = near.pair(&far, Rc);
            b.receive(0, [target.all()]);
            a.assert_ends(request, LocalProtection);
            assert_eq!(a.state(), State::Error, "{size} {flaw:?}");
            b.assert_spared_but_on_iwarp([0]);
        }
    }
}

fn a_bad_place_for_a_result_fails_its_request(bed: &Testbed) {
    let (near, far) = bed.members();
    for (size, flaw) in cases(UNWRITABLE) {
        let (place, source) = (Lazy::flawed(&near, size, flaw), far.buffer(size));
        let atomic = (size == 8).then(|| fetch_add(place.all(), source.remote(0), 0));
        for request in atomic.into_iter().chain([read([place.all()], source.remote(0))]) {
            let (a, b) = near.pair(&far, Rc);
            a.assert_ends(request, LocalProtection);
            b.assert_spared_but_on_iwarp([]);
        }
    }
}

fn a_bad_receive_fails_both_ends(bed: &Testbed) {
    let (near, far) = bed.members();
    for (size, flaw) in cases(UNWRITABLE) {
        let ((a, b), source, room) = (near.pair(&far, Rc), near.buffer(size), Lazy::flawed(&far, size, flaw));
        b.receive(1, [room.all()]);
        a.assert_ends(send([source.all()]), RemoteOperation);
        b.assert_receives([(1, LocalProtection)]);

        let (a, b) = near.pair(&far, Rc);
        room.pages.remap(room.last_page());
        b.receive(2, [room.all()]);
        a.run(send([source.all()]));
        b.received();
        assert_same(&room.read(), &source.bytes());
    }
}

fn a_bad_remote_page_is_an_access_error(bed: &Testbed) {
    let (near, far) = bed.members();
    for (size, flaw) in cases(UNWRITABLE).chain(FEW_SIZES.map(|size| (size, Flaw::Forbidden))) {
        let (local, exposed) = (near.buffer(size), Lazy::flawed(&far, size, flaw));
        let last_word = Remote { address: exposed.remote().address + size as u64 - 8, ..exposed.remote() };
        let mut requests = vec![write([local.all()], exposed.remote())];
        requests.extend((flaw != Flaw::ReadOnly).then(|| read([local.all()], exposed.remote())));
        if size == 8 {
            requests.push(fetch_add(local.all(), last_word, 1));
            requests.extend(bed.or_on_iwarp(Some(atomic_write(last_word, 1)), None));
        }
        for request in requests {
            let (a, b) = near.pair(&far, Rc);
            a.assert_ends(request, RemoteAccess);
            b.assert_failed(AsyncKind::QpAccessViolation);
        }
        let (a, b) = near.pair(&far, Rc);
        b.receive(1, []);
        a.assert_ends(write_immediate([local.all()], exposed.remote()), RemoteAccess);
        b.assert_receives([(1, bed.or_on_iwarp(LocalAccess, Flushed))]);
    }
}

fn unreliable_transports_meet_bad_pages_too(bed: &Testbed) {
    let (near, far) = bed.members();
    for (transport, size) in [(Uc, 8), (Uc, 20 * KIB), (Ud, 8), (Ud, 1000)] {
        let header = if transport == Ud { GRH_BYTES } else { 0 };
        let ((a, b), source) = (near.pair(&far, transport), near.buffer(size));
        let room = Lazy::flawed(&far, header + size, Flaw::ReadOnly);
        b.receive(1, [room.all()]);
        a.run(send([source.all()]).to(a.address_of(&b)));
        b.assert_receives([(1, LocalProtection)]);

        let ((a, b), source) = (near.pair(&far, transport), Lazy::flawed(&near, size, Flaw::Forbidden));
        let room = far.buffer(header + size);
        b.receive(1, [room.all()]);
        a.assert_ends(send([source.all()]).to(a.address_of(&b)), LocalProtection);
        assert_eq!(a.state(), State::Sqe);
    }
    for size in [8, 20 * KIB] {
        let ((a, b), source) = (near.pair(&far, Uc), near.buffer(size));
        let exposed = Lazy::flawed(&far, size, Flaw::ReadOnly);
        a.run(write([source.all()], exposed.remote()));
        a.assert_reaches(&b);
    }
}

fn a_read_only_page_can_be_read(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    for size in FEW_SIZES {
        let (near, far) = (Lazy::flawed(&a, size, Flaw::ReadOnly), Lazy::flawed(&b, size, Flaw::ReadOnly));
        let (here, there) = (a.buffer(size), b.buffer(size));
        a.run(write([near.all()], there.remote(0)));
        a.run(read([here.all()], far.remote()));
        [here, there].iter().for_each(|buffer| buffer.assert_gained(0, &vec![0; size]));
    }
}

fn a_window_is_on_demand_if_its_region_is(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (exposed, window) =
        (Lazy::flawed(&b, 8, Flaw::ReadOnly), Window::new(&b.pd, WindowKind::Type2).unwrap());
    b.run(bind(window.first_key(), exposed.all(), Access::REMOTE));
    let (local, remote) = (a.buffer(8), Remote { key: window.first_key().next_tag(), ..exposed.remote() });
    a.run(read([local.all()], remote));
    a.assert_ends(fetch_add(local.all(), remote, 1), RemoteAccess);
}

fn an_implicit_region_refuses_addresses_that_no_process_has(bed: &Testbed) {
    let (near, far) = bed.members();
    let [here, there] = [&near, &far].map(|member| register(member, Extent::IMPLICIT, ON_DEMAND).unwrap());
    let (local, exposed) = (near.buffer(64), far.buffer(64));
    for address in [0, 1 << 63, u64::MAX - 71, u64::MAX - 7] {
        let (sge, remote) =
            (Sge { address, length: 64, key: here.local_key() }, Remote { address, key: there.remote_key() });
        for (request, _) in one_sided(local.all(), remote) {
            let (a, b) = near.pair(&far, Rc);
            a.assert_ends(request, RemoteAccess);
            b.assert_failed(AsyncKind::QpAccessViolation);
        }
        for (request, _) in one_sided(sge, exposed.remote(0)) {
            let (a, _b) = near.pair(&far, Rc);
            a.assert_ends(request, LocalProtection);
        }
    }
}

fn pages_that_go_during_a_stream_end_it(bed: &Testbed) {
    let (near, far) = bed.members();
    for (size, loses_local) in FEW_SIZES.into_iter().flat_map(|size| [(size, false), (size, true)]) {
        let ((a, _b), local, exposed) = (near.pair(&far, Rc), Lazy::new(&near, size), Lazy::new(&far, size));
        let (lost, status) = if loses_local { (&local, LocalProtection) } else { (&exposed, RemoteAccess) };
        let requests = [write([local.all()], exposed.remote()), read([local.all()], exposed.remote())];
        let failure = std::thread::scope(|scope| {
            scope.spawn(|| {
                pause();
                lost.pages.unmap(lost.last_page());
            });
            let mut statuses = requests.iter().cycle().map(|request| {
                a.post(request.clone());
                next(a.send_cq()).status
            });
            statuses.find(|status| *status != Status::Success)
        });
        // On iWARP the refusal of a WRITE, which has completed, flushes the next request.
        let may_flush = bed.is_iwarp() && !loses_local;
        assert!(failure == Some(status) || may_flush && failure == Some(Flushed), "{size} {failure:?}");
    }
}

fn only_an_on_demand_region_may_lack_pages(bed: &Testbed) {
    let (member, pages) = (bed.member(), Pages::new(page_size()));
    pages.unmap(0..page_size());
    assert_refused(register(&member, Extent::IMPLICIT, EVERY_RIGHT), Errno::INVAL);
    assert_refused(
        register(&member, Extent { address: 4096, iova: 4096, ..Extent::IMPLICIT }, ON_DEMAND),
        Errno::INVAL,
    );
    assert_refused(pages.register(&member, 0..8, Access::ON_DEMAND | Access::REMOTE_WRITE), Errno::INVAL);
    let region = pages.register(&member, 0..8, ON_DEMAND).unwrap();
    let change = Reregistration { access: Some(EVERY_RIGHT), ..Reregistration::default() };
    assert_refused(reregister(&region, change), Errno::FAULT);
}

fn prefetch_checks_its_ranges_and_changes_no_byte(bed: &Testbed) {
    let member = bed.member();
    let (good, bad) = (Lazy::new(&member, 12 * KIB), Lazy::flawed(&member, 12 * KIB, Flaw::Unmapped));
    let (bytes, pinned, pd) = (good.fill(), member.buffer(8), &member.pd);
    let explicit = good.pages.register(&member, good.bytes.clone(), Access::ON_DEMAND).unwrap();
    let read_only = Sge { key: explicit.local_key(), ..good.all() };
    for advice in [Prefetch::ForReading, Prefetch::ForWriting, Prefetch::WithoutFaults] {
        pd.prefetch(advice, &[good.all(), Sge { length: 0, ..good.all() }], true).unwrap();
        pd.prefetch(advice, &[bad.all()], false).unwrap();
        assert_refused(pd.prefetch(advice, &[good.all(), bad.all()], true), Errno::FAULT);
        assert_refused(pd.prefetch(advice, &[], true), Errno::INVAL);
        assert_refused(pd.prefetch(advice, &[pinned.all()], true), Errno::INVAL);
        assert_refused(pd.prefetch(advice, &[Sge { key: LocalKey(0), ..good.all() }], true), Errno::NOENT);
        assert_refused(member.with_other_pd().pd.prefetch(advice, &[good.all()], true), Errno::PERM);
    }
    assert_refused(pd.prefetch(Prefetch::ForWriting, &[read_only], true), Errno::PERM);
    let too_long = Sge { length: read_only.length + 1, ..read_only };
    assert_refused(pd.prefetch(Prefetch::ForReading, &[too_long], false), Errno::FAULT);
    assert_same(&good.read(), &bytes);
}
