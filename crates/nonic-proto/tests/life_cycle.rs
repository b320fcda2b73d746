//! Two ends of a connection over a link that keeps order but takes its time, in virtual time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use nonic_proto::Transport;
use nonic_proto::cm::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const ACTIVE: usize = 0;
const PASSIVE: usize = 1;

struct Pair {
    now: Instant,
    ends: [Connection; 2],
    inboxes: [VecDeque<Message>; 2],
    events: [Vec<Event>; 2],
}

impl Pair {
    fn new(transport: Transport) -> Self {
        let ends = [Connection::active(transport), Connection::passive(transport)];
        Self { now: Instant::now(), ends, inboxes: Default::default(), events: Default::default() }
    }

    fn open() -> Self {
        let mut pair = Self::new(Transport::Rc);
        pair.run(PASSIVE, Command::Accept(offer()));
        pair.run(ACTIVE, Command::Establish);
        assert_eq!(pair.take_events(), [vec![Event::Replied(offer())], vec![Event::Established]]);
        assert_eq!(pair.phases(), [Phase::Open; 2]);
        pair
    }

    fn command(&mut self, end: usize, command: Command) -> Result<(), WrongState> {
        let outcome = self.ends[end].handle_command(command, self.now);
        self.collect(end);
        outcome
    }

    fn deliver_one(&mut self, end: usize) -> bool {
        let Some(message) = self.inboxes[end].pop_front() else { return false };
        self.ends[end].handle_message(message, self.now);
        self.collect(end);
        true
    }

    fn settle(&mut self) {
        while self.deliver_one(ACTIVE) | self.deliver_one(PASSIVE) {}
    }

    fn run(&mut self, end: usize, command: Command) {
        self.command(end, command).unwrap();
        self.settle();
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        for end in [ACTIVE, PASSIVE] {
            self.ends[end].handle_timeout(self.now);
            self.collect(end);
        }
    }

    fn collect(&mut self, end: usize) {
        while let Some(output) = self.ends[end].poll_output() {
            match output {
                Output::Send(message) => self.inboxes[1 - end].push_back(message),
                Output::Tell(event) => self.events[end].push(event),
            }
        }
    }

    fn phases(&self) -> [Phase; 2] {
        self.ends.each_ref().map(Connection::phase)
    }

    fn take_events(&mut self) -> [Vec<Event>; 2] {
        std::mem::take(&mut self.events)
    }
}

fn offer() -> Offer {
    Offer {
        transport: Transport::Rc,
        qpn: Default::default(),
        starting_psn: Default::default(),
        qkey: Default::default(),
        responder_resources: 1,
        initiator_depth: 1,
        flow_control: false,
        retry_count: Default::default(),
        rnr_retry: Default::default(),
        has_srq: false,
        ece: Ece::default(),
        private_data: vec![7],
    }
}

#[test]
fn the_survivor_enters_time_wait_only_by_its_own_disconnect() {
    let mut pair = Pair::open();
    pair.run(ACTIVE, Command::Disconnect);
    assert_eq!(pair.take_events(), [[Event::Disconnected], [Event::Disconnected]]);
    pair.wait(TIME_WAIT - Duration::from_nanos(1));
    assert_eq!(pair.phases(), [Phase::TimeWait, Phase::Closing]);
    pair.run(PASSIVE, Command::Disconnect);
    pair.wait(Duration::from_nanos(1));
    assert_eq!(pair.phases(), [Phase::Closed, Phase::TimeWait]);
    assert_eq!(pair.take_events(), [vec![Event::TimeWaitOver], vec![]]);
}

#[test]
fn disconnects_that_cross_give_each_end_one_event() {
    let mut pair = Pair::open();
    pair.command(ACTIVE, Command::Disconnect).unwrap();
    pair.run(PASSIVE, Command::Disconnect);
    assert_eq!(pair.take_events(), [[Event::Disconnected], [Event::Disconnected]]);
    assert_eq!(pair.phases(), [Phase::TimeWait; 2]);
}

#[test]
fn a_caller_that_gives_up_aborts_both_ends_and_keeps_its_number_a_while() {
    let mut pair = Pair::new(Transport::Rc);
    pair.run(ACTIVE, Command::Abandon);
    assert_eq!(pair.take_events(), [vec![], vec![Event::Rejected(RejectReason::Timeout.into())]]);
    assert_eq!(pair.command(PASSIVE, Command::Accept(offer())), Err(WrongState));
    assert_eq!(pair.phases(), [Phase::Aborted; 2]);
    assert!(Phase::Aborted.reserves_number());
    pair.wait(TIME_WAIT);
    assert_eq!((pair.phases(), pair.take_events()), ([Phase::Closed; 2], Default::default()));
}

#[test]
fn data_establishes_once_though_the_last_word_still_comes() {
    let mut pair = Pair::new(Transport::Rc);
    pair.run(PASSIVE, Command::Accept(offer()));
    pair.run(PASSIVE, Command::DataArrived);
    pair.run(ACTIVE, Command::Establish);
    assert_eq!(pair.take_events()[PASSIVE], [Event::Established]);
}

#[test]
fn a_qp_is_reused_only_once_its_connection_is_over() {
    let mut pair = Pair::open();
    assert_eq!(pair.command(ACTIVE, Command::Reuse), Err(WrongState));
    pair.run(ACTIVE, Command::Disconnect);
    pair.run(ACTIVE, Command::Reuse);
    assert_eq!(pair.phases()[ACTIVE], Phase::Reused);
}

#[test]
fn a_datagram_look_up_closes_at_the_reply() {
    let mut pair = Pair::new(Transport::Ud);
    pair.run(PASSIVE, Command::Accept(offer()));
    assert_eq!(
        (pair.phases(), pair.take_events()),
        ([Phase::Closed; 2], [vec![Event::Replied(offer())], vec![]])
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_happens_no_end_is_left_waiting_for_one_that_has_gone(steps in prop::collection::vec((0..2usize, 0..12u8), 0..24), leaver in 0..2usize) {
        let mut pair = Pair::new(Transport::Rc);
        for (end, step) in steps {
            match step {
                0 | 1 => _ = pair.command(end, Command::Accept(offer())),
                2 | 3 => _ = pair.command(end, Command::Establish),
                4 => _ = pair.command(end, Command::Reject(RejectReason::Consumer.into())),
                5 => _ = pair.command(end, Command::DataArrived),
                6 => _ = pair.command(end, Command::Disconnect),
                7 => pair.wait(TIME_WAIT),
                _ => _ = pair.deliver_one(end),
            }
        }
        pair.run(leaver, Command::Abandon);
        prop_assert!(pair.phases().into_iter().all(Phase::is_over));
        pair.run(1 - leaver, Command::Abandon);
        pair.wait(TIME_WAIT);
        prop_assert_eq!(pair.phases(), [Phase::Closed; 2]);
        for events in pair.take_events() {
            prop_assert!(events.iter().filter(|event| matches!(event, Event::Disconnected | Event::Rejected(_))).count() <= 1);
        }
    }
}
