//! Memory windows of both types (specification, 10.6.7.2).

use crate::harness::Status::*;
use crate::harness::WindowKind::{Type1, Type2};
use crate::harness::*;

on_every_link![
    a_window_opens_exactly_its_range_under_exactly_its_key,
    a_window_gives_only_its_own_rights,
    an_unbound_window_opens_nothing_and_no_window_is_a_local_key,
    type_1_serves_its_whole_pd_and_type_2_only_its_qp,
    type_1_is_moved_by_a_new_bind_and_closed_by_an_empty_one,
    type_2_must_be_invalidated_before_it_is_bound_again,
    type_2_can_count_from_zero,
    a_key_sent_behind_its_bind_is_good_on_arrival,
    a_send_with_invalidate_closes_the_window_after_earlier_writes,
    only_a_type_2_windows_current_key_can_be_invalidated,
    a_peer_cannot_invalidate_another_qps_window,
    a_forbidden_bind_fails_its_qp,
    a_bound_window_keeps_its_region_busy_until_it_goes,
    a_window_does_not_outlast_its_region,
];

/// A window that `b` has bound onto the middle 100 bytes of a region, which itself lets no peer in.
struct Scene {
    a: Endpoint,
    b: Endpoint,
    source: Buffer,
    target: Buffer,
    window: Option<Window>,
    key: RemoteKey,
}

const BINDABLE: Access = Access::LOCAL_WRITE.union(Access::WINDOW_BIND);

impl Scene {
    fn new((a, b): (Endpoint, Endpoint), kind: WindowKind, access: Access) -> Self {
        let (source, target, window) =
            (a.buffer(100), b.buffer_with(308, BINDABLE), Window::new(&b.pd, kind).unwrap());
        assert_eq!(b.run(bind(window.first_key(), target.sge(104, 100), access)).opcode, Opcode::Bind);
        Self { a, b, source, target, key: window.first_key().next_tag(), window: Some(window) }
    }

    fn at(&self, offset: usize) -> Remote {
        Remote { key: self.key, ..self.target.remote(offset) }
    }

    #[track_caller]
    fn assert_open(&self, through: &Endpoint, offset: usize) {
        self.source.write(0, &noise(100));
        through.run(write([self.source.all()], self.at(offset)));
        self.target.assert_gained(offset, &self.source.bytes());
    }

    #[track_caller]
    fn assert_closed(&self, through: &Endpoint, remote: Remote) {
        through.assert_ends(write([self.source.all()], remote), RemoteAccess);
        self.target.assert_as_expected();
    }
}

fn a_window_opens_exactly_its_range_under_exactly_its_key(bed: &Testbed) {
    let (near, far) = bed.members();
    let mistakes: [fn(&Scene) -> Remote; 5] = [
        |scene| scene.at(103),
        |scene| scene.at(105),
        |scene| scene.target.remote(104),
        |scene| Remote { key: scene.key.next_tag(), ..scene.at(104) },
        |scene| Remote { key: scene.window.as_ref().unwrap().first_key(), ..scene.at(104) },
    ];
    for (kind, mistake) in [Type1, Type2].into_iter().flat_map(|kind| mistakes.map(|m| (kind, m))) {
        let scene = Scene::new(near.pair(&far, Rc), kind, Access::REMOTE_WRITE);
        scene.assert_open(&scene.a, 104);
        scene.assert_closed(&scene.a, mistake(&scene));
        scene.b.assert_failed(AsyncKind::QpAccessViolation);
    }
}

fn a_window_gives_only_its_own_rights(bed: &Testbed) {
    let (near, far) = bed.members();
    for (kind, nth) in [Type1, Type2].into_iter().flat_map(|kind| (0..4).map(move |nth| (kind, nth))) {
        let right = one_sided(Sge::default(), Remote::default())[nth].1;
        for (access, status) in [(right, Success), (Access::REMOTE - right, RemoteAccess)] {
            let scene = Scene::new(near.pair(&far, Rc), kind, access);
            scene.a.assert_ends(one_sided(scene.source.all(), scene.at(104))[nth].0.clone(), status);
        }
    }
}

fn an_unbound_window_opens_nothing_and_no_window_is_a_local_key(bed: &Testbed) {
    let scene = Scene::new(bed.pair(Rc), Type1, Access::REMOTE);
    let (unbound, (c, _d)) = (Window::new(&scene.b.pd, Type2).unwrap(), scene.a.pair(&scene.b, Rc));
    scene.assert_closed(&c, Remote { key: unbound.first_key(), ..scene.at(104) });
    let through_window = Sge { key: LocalKey(scene.key.0), ..scene.target.sge(104, 8) };
    scene.b.assert_ends(send([through_window]), LocalProtection);
}

fn type_1_serves_its_whole_pd_and_type_2_only_its_qp(bed: &Testbed) {
    let [first, second] = [Type1, Type2].map(|kind| Scene::new(bed.pair(Rc), kind, Access::REMOTE));
    let (sibling, _b) = first.a.pair(&first.b, Rc);
    first.assert_open(&sibling, 104);
    let (stranger, _b) = first.a.pair(&first.b.with_other_pd(), Rc);
    first.assert_closed(&stranger, first.at(104));
    let (sibling, _b) = second.a.pair(&second.b, Rc);
    second.assert_closed(&sibling, second.at(104));
    second.assert_open(&second.a, 104);
}

fn type_1_is_moved_by_a_new_bind_and_closed_by_an_empty_one(bed: &Testbed) {
    let mut scene = Scene::new(bed.pair(Rc), Type1, Access::REMOTE);
    let (old, others) = (scene.at(104), [(); 2].map(|()| scene.a.pair(&scene.b, Rc)));
    scene.b.run(bind(scene.key, scene.target.sge(100, 200), Access::REMOTE));
    scene.key = scene.key.next_tag();
    scene.assert_open(&scene.a, 200);
    scene.assert_closed(&others[0].0, old);
    scene.b.run(bind(scene.key, scene.target.sge(0, 0), Access::empty()));
    scene.assert_closed(&others[1].0, scene.at(200));
    scene.target.region().check_unused().unwrap();
}

fn type_2_must_be_invalidated_before_it_is_bound_again(bed: &Testbed) {
    let mut scene = Scene::new(bed.pair(Rc), Type2, Access::REMOTE);
    // More rounds than there are tags.
    for offset in (0..300).map(|round| round % 200) {
        scene.b.post_list([
            invalidate(scene.key),
            bind(scene.key, scene.target.sge(offset, 100), Access::REMOTE),
        ]);
        assert_eq!(
            [(); 2].map(|()| next(scene.b.send_cq())).map(|done| (done.opcode, done.status)),
            [(Opcode::Invalidate, Success), (Opcode::Bind, Success)]
        );
        scene.key = scene.key.next_tag();
        scene.assert_open(&scene.a, offset);
    }
    scene.b.assert_ends(bind(scene.key, scene.target.all(), Access::REMOTE), WindowBind);
    assert_eq!(scene.b.state(), State::Error);
}

fn type_2_can_count_from_zero(bed: &Testbed) {
    let scene = Scene::new(bed.pair(Rc), Type2, Access::REMOTE | Access::ZERO_BASED);
    scene.a.run(write([scene.source.sge(0, 90)], Remote { address: 10, key: scene.key }));
    scene.target.assert_gained(114, &scene.source.read(0, 90));
    scene.assert_closed(&scene.a, scene.at(104));
}

fn a_key_sent_behind_its_bind_is_good_on_arrival(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    let (a, b) = bed.pair(Rc);
    let (source, target, window) =
        (a.buffer(64), b.buffer_with(64, BINDABLE), Window::new(&b.pd, Type2).unwrap());
    let key = window.first_key();
    b.post_list([send([]), bind(key, target.all(), Access::REMOTE), send([])].map(|r| r.signaled(false)));
    (0..2).for_each(|id| a.receive(id, []));
    a.assert_receives(all(0..2, Success));
    a.run(write([source.all()], Remote { key: key.next_tag(), ..target.remote(0) }));
    target.assert_gained(0, &source.bytes());
}

fn a_send_with_invalidate_closes_the_window_after_earlier_writes(bed: &Testbed) {
    let (near, far) = bed.members();
    for (transport, size) in
        bed.having([Rc, Uc]).into_iter().flat_map(|t| bed.lossless(t, FEW_SIZES).map(move |size| (t, size)))
    {
        let scene = Scene::new(near.pair(&far, transport), Type2, Access::REMOTE_WRITE);
        let (a, b, tag) = (&scene.a, &scene.b, Tag::Invalidate(scene.key));
        let (message, room) = (a.buffer(size), b.buffer(size));
        b.receive(0, [room.all()]);
        a.post_list([write([scene.source.all()], scene.at(104)), send_with(tag, [message.all()])]);
        let arrival = b.received();
        assert_eq!((arrival.opcode, arrival.tag, arrival.length), (Opcode::Receive, Some(tag), size as u32));
        room.assert_gained(0, &message.bytes());
        scene.target.assert_gained(104, &scene.source.bytes());
        scene.target.region().check_unused().unwrap();
        a.assert_sends(all(0..2, Success));
        if transport == Rc {
            scene.assert_closed(a, scene.at(104));
        }
    }
}

fn only_a_type_2_windows_current_key_can_be_invalidated(bed: &Testbed) {
    let (near, far) = bed.members();
    type Mistake = fn(&Scene) -> RemoteKey;
    let mistakes: [(WindowKind, Mistake); 4] = [
        (Type1, |scene| scene.key),
        (Type2, |scene| scene.key.next_tag()),
        (Type2, |scene| scene.target.remote(0).key),
        (Type2, |_| RemoteKey(0)),
    ];
    for (kind, mistake) in mistakes {
        let [local, remote] = [(); 2].map(|()| Scene::new(near.pair(&far, Rc), kind, Access::REMOTE));
        local.b.assert_ends(invalidate(mistake(&local)), WindowBind);
        remote.b.receive(0, []);
        remote.a.assert_ends(send_with(Tag::Invalidate(mistake(&remote)), []), RemoteAccess);
        remote.b.assert_receives([(0, WindowBind)]);
        for scene in [local, remote] {
            assert_eq!(scene.b.state(), State::Error);
            assert_refused(scene.target.region().check_unused(), Errno::BUSY);
        }
    }
}

fn a_peer_cannot_invalidate_another_qps_window(bed: &Testbed) {
    let scene = Scene::new(bed.pair(Rc), Type2, Access::REMOTE);
    let (c, d) = scene.a.pair(&scene.b, Rc);
    d.receive(0, []);
    c.assert_ends(send_with(Tag::Invalidate(scene.key), []), RemoteAccess);
    scene.assert_open(&scene.a, 104);
}

fn a_forbidden_bind_fails_its_qp(bed: &Testbed) {
    let (near, far) = bed.members();
    let (good, other) = (far.buffer_with(100, BINDABLE), far.with_other_pd());
    let (plain, fixed) =
        (far.buffer_with(100, Access::LOCAL_WRITE), far.buffer_with(100, Access::WINDOW_BIND));
    let foreign = other.buffer_with(100, BINDABLE);
    for kind in [Type1, Type2] {
        for (owner, range, access, status) in [
            (&far, fixed.all(), Access::REMOTE_READ, Success),
            (&far, fixed.all(), Access::REMOTE_WRITE, WindowBind),
            (&far, fixed.all(), Access::REMOTE_ATOMIC, WindowBind),
            (&far, plain.all(), Access::REMOTE_READ, WindowBind),
            (&far, good.sge(1, 100), Access::REMOTE_READ, WindowBind),
            (&far, foreign.all(), Access::REMOTE_READ, WindowBind),
            (&other, good.all(), Access::REMOTE_READ, WindowBind),
            (&far, good.all(), Access::ZERO_BASED, if kind == Type1 { WindowBind } else { Success }),
        ] {
            let ((_a, b), window) = (near.pair(&far, Rc), Window::new(&owner.pd, kind).unwrap());
            b.assert_ends(bind(window.first_key(), range, access), status);
            assert_eq!(b.state() == State::Error, status != Success);
        }
    }
}

fn a_bound_window_keeps_its_region_busy_until_it_goes(bed: &Testbed) {
    for kind in [Type1, Type2] {
        let mut scene = Scene::new(bed.pair(Rc), kind, Access::REMOTE);
        let change = Reregistration { access: Some(Access::empty()), ..Reregistration::default() };
        assert_refused(scene.target.region().check_unused(), Errno::BUSY);
        assert_refused(reregister(scene.target.region(), change), Errno::BUSY);
        scene.assert_open(&scene.a, 104);
        scene.window = None;
        scene.target.region().check_unused().unwrap();
        scene.assert_closed(&scene.a, scene.at(104));
    }
}

fn a_window_does_not_outlast_its_region(bed: &Testbed) {
    let mut scene = Scene::new(bed.pair(Rc), Type1, Access::REMOTE);
    scene.target.deregister();
    scene.assert_closed(&scene.a, scene.at(104));
}
