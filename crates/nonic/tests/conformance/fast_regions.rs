//! Fast registration: one reservation, mapped again and again.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::harness::Status::{LocalProtection, RemoteAccess, Success, WindowBind};
use crate::harness::*;

on_every_link![
    each_mapping_has_its_own_memory_and_keys,
    every_way_of_ending_a_mapping_refuses_its_keys,
    only_the_present_key_can_be_invalidated_and_only_in_its_pd,
    a_peer_cannot_invalidate_a_mapping_that_gives_it_no_right,
];

on_one_host![
    a_key_comes_back_after_2048_mappings,
    a_refused_mapping_leaves_the_last_one,
    mapping_makes_no_system_call
];

const RIGHTS: Access = Access::LOCAL_WRITE.union(Access::REMOTE);

fn map(fast: &FastRegion, buffer: &Buffer, access: Access) -> Result<(Sge, Remote)> {
    // SAFETY: a buffer's pages are covered by no reference, and their addresses are never reused.
    let (local, remote) = unsafe { fast.map(buffer.extent(), access)? };
    Ok((Sge { key: local, ..buffer.all() }, Remote { key: remote, ..buffer.remote(0) }))
}

fn each_mapping_has_its_own_memory_and_keys(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let [here, there] = [&a, &b].map(|end| FastRegion::reserve(&end.pd).unwrap());
    for (size, extra) in FEW_SIZES.into_iter().zip([Access::empty(), Access::ON_DEMAND].into_iter().cycle()) {
        let (source, target) = (a.buffer(size), b.buffer(size));
        let ((sge, _), (_, remote)) =
            (map(&here, &source, extra).unwrap(), map(&there, &target, RIGHTS | extra).unwrap());
        a.run(write([sge], remote));
        target.assert_gained(0, &source.bytes());
        [&here, &there].iter().for_each(|fast| fast.invalidate().unwrap());
    }
}

fn every_way_of_ending_a_mapping_refuses_its_keys(bed: &Testbed) {
    let (near, far) = bed.members();
    for way in 0..5 {
        let ((a, b), local, exposed) = (near.pair(&far, Rc), near.buffer(1000), far.buffer(1000));
        let fast = FastRegion::reserve(&far.pd).unwrap();
        let (sge, remote) = map(&fast, &exposed, RIGHTS).unwrap();
        a.run(read([local.all()], remote));
        match way {
            0 => fast.invalidate().unwrap(),
            1 => _ = map(&fast, &exposed, RIGHTS).unwrap(),
            2 => _ = b.run(invalidate(remote.key)),
            3 => {
                b.receive(0, []);
                a.run(send_with(Tag::Invalidate(remote.key), []));
                assert_eq!(b.received().tag, Some(Tag::Invalidate(remote.key)));
            }
            _ => drop(fast),
        }
        local.write(0, &noise(1000));
        a.assert_ends(write([local.all()], remote), RemoteAccess);
        exposed.assert_as_expected();
        let (b, _a) = far.pair(&near, Rc);
        b.assert_ends(send([sge]), LocalProtection);
    }
}

fn only_the_present_key_can_be_invalidated_and_only_in_its_pd(bed: &Testbed) {
    let (near, far) = bed.members();
    let (fast, local, exposed) = (FastRegion::reserve(&far.pd).unwrap(), near.buffer(8), far.buffer(8));
    let [stale, present] = [(); 2].map(|()| map(&fast, &exposed, RIGHTS).unwrap().1);
    for (member, key) in [(far.clone(), stale.key), (far.with_other_pd(), present.key)] {
        let (b, _a) = member.pair(&near, Rc);
        b.assert_ends(invalidate(key), WindowBind);
        let (b, a) = member.pair(&near, Rc);
        b.receive(1, []);
        a.assert_ends(send_with(Tag::Invalidate(key), []), RemoteAccess);
        b.assert_receives([(1, WindowBind)]);
    }
    let (a, b) = near.pair(&far, Rc);
    a.run(read([local.all()], present));
    b.post_list([invalidate(present.key), invalidate(present.key)]);
    b.assert_sends(all(0..2, Success));
}

fn a_peer_cannot_invalidate_a_mapping_that_gives_it_no_right(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (fast, private, exposed) = (FastRegion::reserve(&b.pd).unwrap(), b.buffer(8), a.buffer(8));
    let (sge, remote) = map(&fast, &private, Access::LOCAL_WRITE).unwrap();
    b.receive(1, []);
    a.assert_ends(send_with(Tag::Invalidate(remote.key), []), RemoteAccess);
    let (b, _a) = b.pair(&a, Rc);
    b.run(write([sge], exposed.remote(0)));
}

fn a_key_comes_back_after_2048_mappings(bed: &Testbed) {
    let member = bed.member();
    let (fast, buffer) = (FastRegion::reserve(&member.pd).unwrap(), member.buffer(8));
    let keys: Vec<_> = (0..=2048).map(|_| map(&fast, &buffer, RIGHTS).unwrap().1.key.0).collect();
    assert_eq!((keys.iter().collect::<HashSet<_>>().len(), keys[2048]), (2048, keys[0]));
}

fn a_refused_mapping_leaves_the_last_one(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (fast, local, exposed) = (FastRegion::reserve(&b.pd).unwrap(), a.buffer(8), b.buffer(8));
    let (_, remote) = map(&fast, &exposed, RIGHTS).unwrap();
    for access in [Access::REMOTE_WRITE, EVERY_RIGHT] {
        assert_refused(map(&fast, &exposed, access), Errno::INVAL);
    }
    a.run(read([local.all()], remote));
    local.assert_gained(0, &exposed.bytes());
}

fn mapping_makes_no_system_call(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (fast, local, exposed) = (FastRegion::reserve(&b.pd).unwrap(), a.buffer(8), b.buffer(8));
    // Enough traffic that the locks would come to favour a thread, which only a system call undoes.
    let (_, remote) = map(&fast, &exposed, RIGHTS).unwrap();
    (0..1000).for_each(|_| _ = a.run(fetch_add(local.all(), remote, 1)));
    let has_finished = Arc::new(AtomicBool::new(false));
    let (report, kept) = (has_finished.clone(), Box::leak(Box::new((fast, exposed))));
    std::thread::spawn(move || {
        let (fast, exposed) = &*kept;
        die_at_the_next_system_call();
        for _ in 0..1000 {
            (0..2).for_each(|_| _ = map(fast, exposed, RIGHTS).unwrap());
            fast.invalidate().unwrap();
        }
        report.store(true, Relaxed);
        // It dies here, where it holds none of the C library's locks.
        std::thread::yield_now();
    });
    until("the thread to get through its mappings", || has_finished.load(Relaxed).then_some(()));
}

/// Only the calling thread does.
fn die_at_the_next_system_call() {
    let (code, k) = ((libc::BPF_RET | libc::BPF_K) as u16, libc::SECCOMP_RET_KILL_THREAD);
    let program = libc::sock_fprog { len: 1, filter: &mut libc::sock_filter { code, jt: 0, jf: 0, k } };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the program outlives the call.
    let outcome = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
    assert_eq!(outcome, 0);
}
