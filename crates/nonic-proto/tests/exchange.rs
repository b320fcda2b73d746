//! Two ends of a connection whose datagrams are lost, repeated and overtaken, in virtual time.

use std::time::{Duration, Instant};

use nonic_proto::cm::*;
use nonic_proto::{Guid, Qpn, Transport};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const STEP: Duration = Duration::from_millis(100);

struct End {
    connection: Connection,
    exchange: Exchange,
    events: Vec<Event>,
}

struct Pair {
    now: Instant,
    transport: Transport,
    /// The active end, then the passive one once a request has made it.
    ends: Vec<End>,
    on_the_way: Vec<(usize, Letter)>,
    /// What becomes of each datagram in turn. The rest arrive.
    fates: std::vec::IntoIter<Fate>,
}

#[derive(Clone, Copy, Debug)]
enum Fate {
    Arrives,
    IsLost,
    IsLate,
    ArrivesTwice,
}

fn offer(transport: Transport, qpn: u32) -> Offer {
    Offer::bare(transport, Qpn::truncate(qpn), b"hello")
}

impl Pair {
    fn new(transport: Transport, fates: Vec<Fate>) -> Self {
        let (now, (guid, gids, traffic_class, mtu, ack_timeout)) = (Instant::now(), Default::default());
        let service = Service { space: Some(PortSpace::Tcp), port: 1 };
        let call = Call {
            pkey: Default::default(),
            service,
            guid,
            gids,
            traffic_class,
            mtu,
            ack_timeout,
            offer: offer(transport, 10),
        };
        let exchange = Exchange::active(CommId(1), 99, call, now);
        let ends = vec![End { connection: Connection::active(transport), exchange, events: Vec::new() }];
        Self { now, transport, ends, on_the_way: Vec::new(), fates: fates.into_iter() }
    }

    fn step(&mut self) {
        self.now += STEP;
        for (to, letter) in std::mem::take(&mut self.on_the_way) {
            let fate = self.fates.next().unwrap_or(Fate::Arrives);
            if matches!(fate, Fate::IsLate | Fate::ArrivesTwice) {
                self.on_the_way.push((to, letter.clone()));
            }
            if matches!(fate, Fate::Arrives | Fate::ArrivesTwice) {
                self.deliver(to, letter);
            }
        }
        for (side, end) in self.ends.iter_mut().enumerate() {
            if end.exchange.handle_timeout(self.now) {
                end.connection.handle_silence(Silence::TimedOut, self.now);
            }
            while let Some(output) = end.connection.poll_output() {
                match output {
                    Output::Send(message) => end.exchange.send(message, self.now),
                    Output::Tell(event) => end.events.push(event),
                }
            }
            self.on_the_way
                .extend(std::iter::from_fn(|| end.exchange.poll_letter()).map(|letter| (1 - side, letter)));
        }
    }

    fn deliver(&mut self, to: usize, letter: Letter) {
        if let Some(end) = self.ends.get_mut(to) {
            end.exchange
                .handle(letter, self.now)
                .into_iter()
                .for_each(|message| end.connection.handle_message(message, self.now));
        } else if let Content::Request(call) = &letter.content {
            let exchange = Exchange::passive(CommId(2), Guid(2), &letter, call);
            self.ends.push(End {
                connection: Connection::passive(self.transport),
                exchange,
                events: Vec::new(),
            });
        }
    }

    fn run_until(&mut self, holds: impl Fn(&[End]) -> bool) -> Duration {
        let began = self.now;
        while !holds(&self.ends) {
            assert!(self.now < began + Duration::from_secs(60), "{:?}", self.events());
            self.step();
        }
        self.now - began
    }

    fn idle(&mut self, seconds: u32) {
        (0..seconds * 10).for_each(|_| self.step());
    }

    fn command(&mut self, side: usize, command: Command) {
        self.ends[side].connection.handle_command(command, self.now).unwrap();
    }

    fn events(&self) -> Vec<Vec<Event>> {
        self.ends.iter().map(|end| end.events.clone()).collect()
    }

    fn assert_silent(&mut self) {
        self.idle(20);
        assert!(
            self.on_the_way.is_empty() && self.ends.iter().all(|end| end.exchange.poll_timeout().is_none())
        );
    }
}

fn fates() -> impl Strategy<Value = Vec<Fate>> {
    let fate = prop::sample::select(vec![
        Fate::Arrives,
        Fate::Arrives,
        Fate::IsLost,
        Fate::IsLate,
        Fate::ArrivesTwice,
    ]);
    let is_survivable =
        |fates: &Vec<Fate>| fates.iter().filter(|fate| matches!(fate, Fate::IsLost)).count() < 7;
    prop::collection::vec(fate, 0..24).prop_filter("too many losses", is_survivable)
}

#[test]
fn a_peer_that_says_nothing_is_unreachable_after_a_quarter_of_a_minute() {
    let mut pair = Pair::new(Transport::Rc, vec![Fate::IsLost; 100]);
    assert_eq!(pair.run_until(|ends| !ends[0].events.is_empty()).as_secs(), 15);
    assert_eq!(pair.events(), [[Event::Unreachable(Silence::TimedOut)]]);
    pair.assert_silent();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_event_comes_once_however_slow_the_users(fates in fates(), think in prop::sample::select(vec![0, 100]), leavers in 1..4usize) {
        let mut pair = Pair::new(Transport::Uc, fates);
        pair.run_until(|ends| ends.len() == 2);
        pair.idle(think);
        pair.command(1, Command::Accept(offer(Transport::Uc, 20)));
        pair.run_until(|ends| !ends[0].events.is_empty());
        pair.idle(think);
        pair.command(0, Command::Establish);
        pair.run_until(|ends| !ends[1].events.is_empty());
        (0..2).filter(|side| leavers >> side & 1 == 1).for_each(|side| pair.command(side, Command::Disconnect));
        pair.assert_silent();
        let replied = Event::Replied(offer(Transport::Uc, 20));
        prop_assert_eq!(pair.events(), [[replied, Event::Disconnected], [Event::Established, Event::Disconnected]]);
    }

    #[test]
    fn a_refusal_or_a_datagram_service_is_heard_of_once(fates in fates(), is_datagram: bool, refuses: bool) {
        let transport = if is_datagram { Transport::Ud } else { Transport::Rc };
        let mut pair = Pair::new(transport, fates);
        pair.run_until(|ends| ends.len() == 2);
        let (command, event) = if refuses || !is_datagram {
            (Command::Reject(RejectReason::Consumer.into()), Event::Rejected(RejectReason::Consumer.into()))
        } else {
            (Command::Accept(offer(transport, 20)), Event::Replied(offer(transport, 20)))
        };
        pair.command(1, command);
        pair.assert_silent();
        prop_assert_eq!(pair.events(), [vec![event], vec![]]);
    }
}

#[test]
fn a_reply_that_follows_a_refusal_is_refused_in_turn() {
    let mut pair = Pair::new(Transport::Rc, Vec::new());
    let exchange = &mut pair.ends[0].exchange;
    let request = exchange.poll_letter().unwrap();
    assert!(exchange.handle(request.refusal(RejectReason::Consumer, Guid(2)), pair.now).is_some());
    let reply =
        Letter { sender: CommId(3), ..request.answer(Content::Reply(offer(Transport::Rc, 20), Guid(2))) };
    assert_eq!(exchange.handle(reply.clone(), pair.now), None);
    assert_eq!(exchange.poll_letter(), Some(reply.refusal(RejectReason::InvalidCommId, Guid(0))));
}
