//! XRC: one sender, one target, and SRQs in any process of the target's domain.

use fastrand::Rng;
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;

use crate::harness::AsyncKind::{CommunicationEstablished, QpAccessViolation, QpInvalidRequest};
use crate::harness::Status::{
    Flushed, LocalLength, RemoteAccess, RemoteInvalidRequest, RetryExceeded, RnrRetryExceeded, Success,
};
use crate::harness::*;

on_every_link_but_iwarp![
    one_sender_reaches_the_srqs_of_several_processes,
    a_sender_may_share_the_targets_process,
    requests_keep_their_order_across_srqs,
    a_waiting_send_holds_back_those_to_other_srqs,
    one_srq_serves_several_targets,
    memory_is_checked_against_the_srqs_pd,
    a_number_that_is_no_srq_of_the_domain_fails_both_ends,
    a_destroyed_srq_is_refused_and_keeps_its_completions,
    a_short_receive_fails_the_target_for_every_srq,
    rnr_retries_run_out_and_spare_the_target,
    a_target_lasts_until_its_last_holder_goes,
    a_target_that_is_not_receiving_hears_nothing,
    a_reset_target_connects_again,
    a_change_of_rights_holds_once_it_returns,
    every_holder_hears_of_the_first_message_and_the_drain,
];

on_one_host![a_domain_is_named_by_its_file, objects_that_do_not_belong_together_are_refused];

/// A process that has the shared domain open, and an SRQ in it.
struct Site {
    member: Member,
    domain: Arc<XrcDomain>,
    cq: Arc<Cq>,
    srq: Arc<Srq>,
}

fn open_shared(member: &Member, creation: Creation) -> Result<Arc<XrcDomain>> {
    let file = File::open(std::env::current_exe().unwrap()).unwrap();
    XrcDomain::open(&member.context, Some(file.as_fd()), creation)
}

fn open_private(member: &Member) -> Arc<XrcDomain> {
    XrcDomain::open(&member.context, None, Creation::Always).unwrap()
}

impl Site {
    fn new(member: Member) -> Self {
        Self::within(open_shared(&member, Creation::IfAbsent).unwrap(), member)
    }

    fn within(domain: Arc<XrcDomain>, member: Member) -> Self {
        let cq = member.cq(1024);
        let srq = Srq::new_xrc(&member.pd, (&domain, &cq), DEPTH, 2, cookie()).unwrap();
        Self { member, domain, cq, srq }
    }

    fn neighbour(&self) -> Self {
        Self::new(self.member.neighbour())
    }

    fn number(&self) -> Srqn {
        self.srq.number().unwrap()
    }

    fn new_target(&self) -> Target {
        let cookie = cookie();
        Target { qp: XrcTarget::new(&self.domain, cookie).unwrap(), member: self.member.clone(), cookie }
    }

    fn open(&self, target: &Target) -> Target {
        let (cookie, member) = (cookie(), self.member.clone());
        Target { qp: XrcTarget::open(&self.domain, target.qp.number(), cookie).unwrap(), member, cookie }
    }

    fn connect(&self, from: &Member) -> (Endpoint, Target) {
        self.connect_with(from, State::Rts, |path| path)
    }

    fn connect_with(
        &self,
        from: &Member,
        goal: State,
        adjust: impl Fn(Attributes) -> Attributes,
    ) -> (Endpoint, Target) {
        let (sender, target) = (from.endpoint(Xrc), self.new_target());
        target.join(&sender, goal, adjust);
        (sender, target)
    }

    #[track_caller]
    fn assert_reached_by(&self, sender: &Endpoint, size: usize) {
        let (source, room) = (sender.buffer(size + 1), self.member.buffer(size + 1));
        self.srq.post(7, &[room.all()]).unwrap();
        sender.run(send_with(Tag::Immediate(IMMEDIATE), [source.sge(0, size)]).via(self.number()));
        let Completion { id, status, length, tag, qpn, .. } = next(&self.cq);
        assert_eq!((id, status, length as usize, tag), (7, Success, size, Some(Tag::Immediate(IMMEDIATE))));
        assert_eq!(qpn, sender.qp.query().unwrap().peer, "a receive names the target");
        room.assert_gained(0, &source.read(0, size));
    }
}

struct Target {
    qp: XrcTarget,
    member: Member,
    cookie: Cookie,
}

impl Target {
    /// Takes itself from RESET to `goal`, and the sender to RTS.
    fn join(&self, sender: &Endpoint, goal: State, adjust: impl Fn(Attributes) -> Attributes) {
        let path = adjust(sender.path_to(sender));
        let back = Attributes { vector: self.member.vector_to(sender), peer: sender.number(), ..path };
        for state in [State::Init, State::Rtr, State::Rts].into_iter().take(goal as usize) {
            self.qp.modify(&Change::new(required(Xrc, state), Attributes { state, ..back })).unwrap();
        }
        let (vector, peer) = (sender.vector_to(&self.member), self.qp.number());
        sender.climb(State::Rts, Attributes { vector, peer, ..path });
    }

    fn state(&self) -> State {
        self.qp.query().unwrap().state
    }

    fn move_to(&self, state: State) {
        self.qp.modify(&Change::to(state)).unwrap();
    }

    #[track_caller]
    fn assert_failed(&self, kind: AsyncKind) {
        self.member.assert_event(kind, self.cookie);
        assert_eq!(self.state(), State::Error);
    }
}

/// Has a sender that was patient give up soon.
fn lose_patience(sender: &Endpoint) {
    let path = impatient(sender.qp.query().unwrap());
    sender.move_to(State::Sqd);
    let values = Attributes { state: State::Sqd, ..path };
    sender.qp.modify(&Change::new(Mask::STATE | Mask::TIMEOUT | Mask::RETRY_CNT, values)).unwrap();
    sender.move_to(State::Rts);
}

fn one_sender_reaches_the_srqs_of_several_processes(bed: &Testbed) {
    let first = Site::new(bed.member());
    let (sender, _target) = first.connect(&bed.member());
    let sites = [Site::new(first.member.with_other_pd()), first.neighbour(), first.neighbour(), first];
    for size in [0, 33].into_iter().chain(FEW_SIZES) {
        sites.iter().for_each(|site| site.assert_reached_by(&sender, size));
    }
    sites.iter().for_each(|site| assert_eq!(poll(&site.cq), None));
}

fn a_sender_may_share_the_targets_process(bed: &Testbed) {
    let site = Site::new(bed.member());
    let (sender, _target) = site.connect(&site.member);
    FEW_SIZES.into_iter().for_each(|size| site.assert_reached_by(&sender, size));
}

fn requests_keep_their_order_across_srqs(bed: &Testbed) {
    let first = Site::new(bed.member());
    let (sender, _target) = first.connect(&bed.member());
    // Every site registers the same word, so each atomic's result is its place in the order.
    let (sites, word, results) =
        ([first.neighbour(), first.neighbour(), first], Pages::new(8), sender.buffer(800));
    let regions = sites.each_ref().map(|site| word.register(&site.member, 0..8, EVERY_RIGHT).unwrap());
    let mut random = Rng::with_seed(1);
    sender.post_list((0..100).map(|nth| {
        let which = random.usize(..3);
        let remote = Remote { address: word.address as u64, key: regions[which].remote_key() };
        fetch_add(results.sge(8 * nth, 8), remote, 1).via(sites[which].number())
    }));
    sender.assert_sends(all(0..100, Success));
    (0..100).for_each(|nth| assert_eq!(results.word(8 * nth), nth as u64));
}

fn a_waiting_send_holds_back_those_to_other_srqs(bed: &Testbed) {
    let starved = Site::new(bed.member());
    let ((sender, _target), ready) = (starved.connect(&bed.member()), starved.neighbour());
    ready.srq.post(1, &[]).unwrap();
    sender.post_list([send([]).via(starved.number()).signaled(false), send([]).via(ready.number())]);
    pause();
    assert_eq!((poll(&ready.cq), poll(sender.send_cq())), (None, None));
    starved.srq.post(2, &[]).unwrap();
    sender.assert_sends([(1, Success)]);
    assert_eq!([outcomes(&starved.cq, 1), outcomes(&ready.cq, 1)], [[(2, Success)], [(1, Success)]]);
}

fn one_srq_serves_several_targets(bed: &Testbed) {
    let site = Site::new(bed.member());
    let other = site.neighbour();
    let ((a, _a_target), (b, b_target)) = (site.connect(&bed.member()), other.connect(&bed.member()));
    [&a, &b, &a, &b].into_iter().for_each(|sender| site.assert_reached_by(sender, 1000));
    b_target.move_to(State::Error);
    site.assert_reached_by(&a, 1000);
}

fn memory_is_checked_against_the_srqs_pd(bed: &Testbed) {
    let (holder, near) = (Site::new(bed.member()), bed.member());
    let (site, local) = (holder.neighbour(), near.buffer(300 * KIB));
    let (sender, _target) = holder.connect(&near);
    for size in FEW_SIZES {
        let (exposed, copy) = (site.member.buffer(size), near.buffer(size));
        site.srq.post(3, &[]).unwrap();
        sender.run(write_immediate([local.sge(0, size)], exposed.remote(0)).via(site.number()));
        assert_eq!(next(&site.cq).opcode, Opcode::ReceiveWrite);
        exposed.assert_gained(0, &local.read(0, size));
        sender.run(write([local.sge(1, size - 1)], exposed.remote(0)).via(site.number()));
        exposed.assert_gained(0, &local.read(1, size - 1));
        sender.run(read([copy.all()], exposed.remote(0)).via(site.number()));
        copy.assert_gained(0, &exposed.bytes());
        sender.run(atomic_write(exposed.remote(0), 5).via(site.number()));
        sender.run(compare_swap(copy.sge(0, 8), exposed.remote(0), 5, 6).via(site.number()));
        assert_eq!((copy.word(0), exposed.word(0)), (5, 6));
    }
    let foreign = site.member.with_other_pd().buffer(64);
    for (request, _) in one_sided(local.sge(0, 64), foreign.remote(0)) {
        let (sender, target) = holder.connect(&near);
        let opened = site.open(&target);
        sender.assert_ends(request.via(site.number()), RemoteAccess);
        [target, opened].iter().for_each(|held| held.assert_failed(QpAccessViolation));
        foreign.assert_as_expected();
    }
}

fn a_number_that_is_no_srq_of_the_domain_fails_both_ends(bed: &Testbed) {
    let (site, near) = (Site::new(bed.member()), bed.member());
    let strangers = [site.member.clone(), site.member.neighbour()]
        .map(|member| Site::within(open_private(&member), member));
    strangers.iter().for_each(|stranger| stranger.srq.post(0, &[]).unwrap());
    let (qp, other_target) = (site.member.endpoint(Rc), site.new_target());
    let unowned = [0, 1, 0x7a_bcde, 0xff_ffff].map(Qpn::truncate);
    let no_srqs = unowned.into_iter().chain([qp.number(), other_target.qp.number()]).map(Srqn);
    for number in no_srqs.chain(strangers.iter().map(Site::number)) {
        let (sender, target) = site.connect(&near);
        site.assert_reached_by(&sender, 8);
        sender.post_list([send([]).via(number), send([]).via(site.number())]);
        assert_eq!(outcomes(sender.send_cq(), 2), [(0, RemoteInvalidRequest), (1, Flushed)], "{number:?}");
        target.assert_failed(QpInvalidRequest);
    }
    strangers.iter().for_each(|stranger| assert_eq!(poll(&stranger.cq), None));
}

fn a_destroyed_srq_is_refused_and_keeps_its_completions(bed: &Testbed) {
    let holder = Site::new(bed.member());
    let ((sender, target), site) = (holder.connect(&bed.member()), holder.neighbour());
    let number = site.number();
    (0..2).for_each(|id| site.srq.post(id, &[]).unwrap());
    sender.run(send([]).via(number));
    drop(site.srq);
    sender.assert_ends(send([]).via(number), RemoteInvalidRequest);
    target.assert_failed(QpInvalidRequest);
    assert_eq!((outcomes(&site.cq, 1), poll(&site.cq)), (vec![(0, Success)], None));
}

fn a_short_receive_fails_the_target_for_every_srq(bed: &Testbed) {
    let site = Site::new(bed.member());
    let ((sender, target), other) = (site.connect(&bed.member()), site.neighbour());
    other.assert_reached_by(&sender, 8);
    let (source, room) = (sender.buffer(100), site.member.buffer(99));
    [&site, &other].iter().for_each(|site| site.srq.post(1, &[room.all()]).unwrap());
    sender.post_list([send([source.all()]).via(site.number()), send([]).via(other.number())]);
    sender.assert_sends([(0, RemoteInvalidRequest), (1, Flushed)]);
    assert_eq!(outcomes(&site.cq, 1), [(1, LocalLength)]);
    until("the target to fail", || (target.state() == State::Error).then_some(()));
    assert_eq!(poll(&other.cq), None);
}

fn rnr_retries_run_out_and_spare_the_target(bed: &Testbed) {
    let site = Site::new(bed.member());
    let adjust = |path| Attributes { rnr_retry: RnrRetry::saturating(2), ..path };
    let (sender, target) = site.connect_with(&bed.member(), State::Rts, adjust);
    sender.assert_ends(send([]).via(site.number()), RnrRetryExceeded);
    site.srq.post(0, &[]).unwrap();
    pause();
    assert_eq!((target.state(), poll(&site.cq)), (State::Rts, None));
}

fn a_target_lasts_until_its_last_holder_goes(bed: &Testbed) {
    let site = Site::new(bed.member());
    let (maker, keeper) = (site.neighbour(), site.neighbour());
    let (sender, made) = maker.connect(&bed.member());
    let (kept, number) = (keeper.open(&made), made.qp.number());
    site.assert_reached_by(&sender, 8);
    drop((made, maker));
    site.assert_reached_by(&sender, 8);
    assert_eq!(kept.qp.query().unwrap().peer, sender.number());

    drop(kept);
    assert_refused(XrcTarget::open(&site.domain, number, cookie()), Errno::INVAL);
    site.srq.post(0, &[]).unwrap();
    lose_patience(&sender);
    sender.assert_ends(send([]).via(site.number()), RetryExceeded);
    assert_eq!(poll(&site.cq), None);
}

fn a_target_that_is_not_receiving_hears_nothing(bed: &Testbed) {
    let (holder, near) = (Site::new(bed.member()), bed.member());
    let site = holder.neighbour();
    let (early, _in_init) = holder.connect_with(&near, State::Init, impatient);
    let stopped = [State::Error, State::Reset].map(|state| {
        let (sender, target) = holder.connect(&near);
        site.assert_reached_by(&sender, 8);
        lose_patience(&sender);
        (sender, target, state)
    });
    site.srq.post(0, &[]).unwrap();
    early.assert_ends(send([]).via(site.number()), RetryExceeded);
    for (sender, target, state) in stopped {
        target.move_to(state);
        sender.assert_ends(send([]).via(site.number()), RetryExceeded);
    }
    assert_eq!(poll(&site.cq), None);
}

fn a_reset_target_connects_again(bed: &Testbed) {
    let (holder, near) = (Site::new(bed.member()), bed.member());
    let (site, (mut sender, target)) = (holder.neighbour(), holder.connect(&near));
    for round in 0..6 {
        [&site, &holder].iter().for_each(|site| site.assert_reached_by(&sender, 3000));
        if round % 2 == 1 {
            sender.assert_ends(send([]).via(Srqn::default()), RemoteInvalidRequest);
            target.assert_failed(QpInvalidRequest);
        }
        target.move_to(State::Reset);
        if round < 3 {
            sender.move_to(State::Reset)
        } else {
            sender = near.endpoint(Xrc)
        }
        target.join(&sender, State::Rts, |path| path);
    }
}

fn a_change_of_rights_holds_once_it_returns(bed: &Testbed) {
    let holder = Site::new(bed.member());
    let (site, (sender, target)) = (holder.neighbour(), holder.connect(&bed.member()));
    let (source, exposed) = (sender.buffer(8), site.member.buffer(8));
    let allow = |access| {
        let values = Attributes { access, ..Attributes::default() };
        target.qp.modify(&Change::new(Mask::ACCESS_FLAGS, values)).unwrap();
    };
    let request = write([source.all()], exposed.remote(0)).via(site.number());
    for _ in 0..50 {
        allow(Access::REMOTE_WRITE);
        sender.run(request.clone());
        allow(Access::empty());
    }
    sender.assert_ends(request, RemoteInvalidRequest);
    target.assert_failed(QpInvalidRequest);
}

fn every_holder_hears_of_the_first_message_and_the_drain(bed: &Testbed) {
    let site = Site::new(bed.member());
    let (other, (sender, target)) =
        (site.neighbour(), site.connect_with(&bed.member(), State::Rtr, |path| path));
    let holders = [other.open(&target), target];
    [&other, &site].iter().for_each(|site| site.assert_reached_by(&sender, 8));
    holders.iter().for_each(|held| held.member.assert_event(CommunicationEstablished, held.cookie));

    let values = Attributes { state: State::Rts, ..holders[0].qp.query().unwrap() };
    holders[0].qp.modify(&Change::new(required(Xrc, State::Rts), values)).unwrap();
    let values = Attributes { state: State::Sqd, announce_drained: true, ..values };
    holders[1].qp.modify(&Change::new(Mask::STATE | Mask::EN_SQD_ASYNC_NOTIFY, values)).unwrap();
    holders.iter().for_each(|held| held.member.assert_event(AsyncKind::SendQueueDrained, held.cookie));
    other.assert_reached_by(&sender, 8);
    holders.iter().for_each(|held| held.member.assert_no_event());
}

fn a_domain_is_named_by_its_file(bed: &Testbed) {
    let (a, b) = bed.members();
    assert_refused(open_shared(&a, Creation::Never), Errno::AGAIN);
    let made = open_shared(&a, Creation::Always).unwrap();
    assert_refused(open_shared(&b, Creation::Always), Errno::INVAL);
    let (found, target) =
        (open_shared(&b, Creation::Never).unwrap(), XrcTarget::new(&made, cookie()).unwrap());
    assert_eq!(XrcTarget::open(&found, target.number(), cookie()).unwrap().number(), target.number());
    assert_refused(XrcTarget::open(&open_private(&b), target.number(), cookie()), Errno::INVAL);
    drop((made, found, target));
    assert_refused(open_shared(&a, Creation::Never), Errno::AGAIN);
}

fn objects_that_do_not_belong_together_are_refused(bed: &Testbed) {
    let site = Site::new(bed.member());
    let (own, other) = (&site.member, site.member.with_other_context());
    assert_refused(Srq::new_xrc(&other.pd, (&site.domain, &other.cq(1)), 1, 1, cookie()), Errno::INVAL);
    assert_refused(Srq::new_xrc(&own.pd, (&site.domain, &other.cq(1)), 1, 1, cookie()), Errno::INVAL);
    let plain = Srq::new(&own.pd, 1, 1, cookie()).unwrap();
    assert_eq!(plain.number(), None);
    for (transport, srq) in [(Rc, &site.srq), (Xrc, &site.srq), (Xrc, &plain)] {
        let options = QpOptions { srq: Some(srq.clone()), ..own.qp_options(transport) };
        assert_refused(Qp::new(&own.pd, options), Errno::INVAL);
    }
    let (sender, target) = site.connect(own);
    assert_refused(sender.qp.post_receive(0, &[]), Errno::INVAL);
    assert_refused(target.qp.modify(&Change::to(State::Init)), Errno::INVAL);
    assert_refused(XrcTarget::open(&site.domain, sender.number(), cookie()), Errno::INVAL);
}
