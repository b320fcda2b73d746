//! P_Keys (specification, 10.9): who may talk to whom.

use std::convert::identity;

use crate::harness::*;

on_every_link_but_iwarp![
    a_full_member_talks_with_any_member_of_its_partition,
    limited_members_strangers_and_empty_entries_are_dropped_and_counted,
    a_key_guards_memory_too,
    a_new_table_is_announced_and_binds_existing_qps,
    a_request_that_waits_for_its_key_goes_once_that_is_back,
    a_table_must_hold_1_to_32_distinct_valid_keys,
    an_index_past_the_table_is_refused,
];

const FULL: u16 = 1;
const LIMITED: u16 = 2;
const OTHER: u16 = 3;
const EMPTY: u16 = 4;

fn partitioned(bed: &Testbed) -> [Member; 2] {
    bed.apart().map(|member| {
        member.set_pkeys(&[0xffff, 0x8005, 0x0005, 0x8006]);
        member
    })
}

fn a_full_member_talks_with_any_member_of_its_partition(bed: &Testbed) {
    let [near, far] = partitioned(bed);
    for transport in [Rc, Uc, Ud] {
        for index in [FULL, LIMITED] {
            let [a, b] = pair_by_pkeys([(&near, FULL), (&far, index)], transport, identity);
            a.assert_reaches(&b);
            b.assert_reaches(&a);
        }
    }
    assert_eq!([&near, &far].map(|member| member.count(Counter::PKeyViolations)), [0, 0]);
}

fn limited_members_strangers_and_empty_entries_are_dropped_and_counted(bed: &Testbed) {
    let [near, far] = partitioned(bed);
    for transport in [Rc, Uc, Ud] {
        for (own, theirs) in [(LIMITED, LIMITED), (FULL, OTHER), (0, FULL), (FULL, EMPTY), (EMPTY, EMPTY)] {
            let before = far.count(Counter::PKeyViolations);
            let [a, b] = pair_by_pkeys([(&near, own), (&far, theirs)], transport, impatient);
            a.assert_misses(&b, a.address_of(&b));
            let counted = until("the violation", || {
                Some(far.count(Counter::PKeyViolations) - before).filter(|counted| *counted > 0)
            });
            // Each retry may count too.
            assert!(counted == 1 || transport == Rc, "{transport:?}: {counted}");
            assert_eq!(b.state(), State::Rts);
        }
    }
    assert_eq!((near.count(Counter::PKeyViolations), far.count(Counter::QKeyViolations)), (0, 0));
}

fn a_key_guards_memory_too(bed: &Testbed) {
    let [near, far] = partitioned(bed);
    let (local, remote) = (near.buffer(64), far.buffer(64));
    for (request, _) in one_sided(local.all(), remote.remote(0)) {
        let [a, _b] = pair_by_pkeys([(&near, LIMITED), (&far, LIMITED)], Rc, impatient);
        a.assert_ends(request, Status::RetryExceeded);
    }
    local.assert_as_expected();
    remote.assert_as_expected();
}

fn a_new_table_is_announced_and_binds_existing_qps(bed: &Testbed) {
    let [near, far] = bed.apart();
    let pairs = [Uc, Ud].map(|transport| near.pair(&far, transport));
    pairs.iter().for_each(|(a, b)| a.assert_reaches(b));
    far.set_pkeys(&[0x8001, 0xffff]);
    far.assert_port_events(&[AsyncKind::PKeyChange]);
    near.assert_no_event();
    assert_eq!([0, 1, 2].map(|index| far.port().pkey(index).0), [0x8001, 0xffff, 0]);
    pairs.iter().for_each(|(a, b)| a.assert_misses(b, a.address_of(b)));
    far.set_pkeys(&[0x8001, 0xffff]);
    far.assert_no_event();
}

fn a_request_that_waits_for_its_key_goes_once_that_is_back(bed: &Testbed) {
    let [near, far] = bed.apart();
    let (a, b) =
        connect_with(near.endpoint(Rc), far.endpoint(Rc), |path| path.timeout = AckTimeout::new(17).unwrap());
    a.assert_reaches(&b);
    far.set_pkeys(&[0x8001]);
    b.receive(1, []);
    a.post(send([]).id(2));
    pause();
    assert_eq!((poll(a.send_cq()), poll(b.receive_cq())), (None, None));
    near.set_pkeys(&[0x0001]);
    a.assert_sends([(2, Status::Success)]);
    b.assert_receives([(1, Status::Success)]);
}

fn a_table_must_hold_1_to_32_distinct_valid_keys(bed: &Testbed) {
    let member = bed.member();
    for pkeys in [vec![], vec![0], vec![0xffff, 0x8000], vec![5, 6, 5], (1..=33).collect()] {
        let edit = Edit::PKeys(member.port().id, pkeys.into_iter().map(PKey).collect());
        assert_refused(member.try_edit(edit), Errno::INVAL);
    }
    assert_eq!(member.port().pkeys, [PKey::DEFAULT]);
    member.assert_no_event();
    member.set_pkeys(&(0x8001..=0x8020).collect::<Vec<_>>());
    let [a, b] = pair_by_pkeys([(&member, 31), (&member, 31)], Rc, identity);
    a.assert_reaches(&b);
}

fn an_index_past_the_table_is_refused(bed: &Testbed) {
    let qp = bed.member().endpoint(Rc);
    let values = Attributes { state: State::Init, pkey_index: 32, ..qp.path_to(&qp) };
    assert_refused(qp.qp.modify(&Change::new(required(Rc, State::Init), values)), Errno::INVAL);
}
