//! Each way of waiting, against each thing that must end the wait.

use std::sync::mpsc;
use std::task::{Poll, Wake, Waker};

use crate::support::*;

#[test]
fn a_sleeper_wakes_for_a_completion() {
    let (active, passive) = Host::new().pair();
    passive.receive(1);
    assert!(matches!(while_waiting(&passive.receives, 1, || active.send(0)), Ok((Event::Completed(_), 0))));
}

#[test]
fn a_waiter_is_released_even_if_the_dispatcher_is_waitable_again_at_once() {
    let dispatcher = Host::new().dispatcher(Streams::SOFTWARE, 1, "");
    let flicker = || [false, true].into_iter().for_each(|is| dispatcher.set_waitable(is).unwrap());
    assert_eq!(errno(while_waiting(&dispatcher, 1, flicker)), Errno::CANCELED);
    dispatcher.set_waitable(false).unwrap();
    dispatcher.post(1).unwrap();
    assert_eq!(errno(dispatcher.wait(1, None)), Errno::CANCELED);
    assert_eq!(dispatcher.dequeue().unwrap().map(software), Some(1));
}

#[test]
fn a_second_consumer_is_refused_while_one_waits() {
    let dispatcher = Host::new().dispatcher(Streams::SOFTWARE, 1, "");
    let (event, _) = while_waiting(&dispatcher, 1, || {
        let refusals = [errno(dispatcher.wait(1, None)), errno(dispatcher.dequeue())];
        assert_eq!((refusals, errno(dispatcher.check_unused())), ([Errno::BUSY; 2], Errno::BUSY));
        dispatcher.post(5).unwrap();
    })
    .unwrap();
    assert_eq!(software(event), 5);
}

#[test]
fn an_abrupt_close_wakes_every_waiter_and_ends_connections() {
    let host = Host::new();
    let ((active, passive), notifier) = (host.pair(), Notifier::new(&host.hub, Trigger::Edge).unwrap());
    std::thread::scope(|scope| {
        let notified = scope.spawn(|| notifier.wait(PATIENCE));
        until(|| notifier.check_unused().err());
        assert_eq!(errno(while_waiting(&passive.receives, 1, || host.hub.close())), Errno::SHUTDOWN);
        assert_eq!(errno(notified.join().unwrap()), Errno::SHUTDOWN);
    });
    assert_eq!(active.change(), ConnectionChange::Disconnected);
    assert_eq!(errno(Dispatcher::new(&host.hub, Streams::SOFTWARE, 1, "")), Errno::SHUTDOWN);
}

#[test]
fn a_notifier_names_enabled_dispatchers_while_they_have_events() {
    let host = Host::new();
    let notifier = Notifier::new(&host.hub, Trigger::Level).unwrap();
    let [one, two] = ["one", "two"].map(|tag| host.dispatcher(Streams::SOFTWARE, 4, tag));
    one.post(1).unwrap();
    two.set_enabled(false).unwrap();
    [&one, &two].iter().for_each(|dispatcher| dispatcher.set_notifier(Some(&notifier)).unwrap());
    two.post(2).unwrap();
    assert_eq!([(); 2].map(|()| notifier.wait(NOW).unwrap()), ["one", "one"]);
    two.set_enabled(true).unwrap();
    assert_eq!([(); 3].map(|()| notifier.wait(NOW).unwrap()), ["one", "two", "one"]);
    one.dequeue().unwrap();
    assert!(is_readable(&*notifier));
    two.dequeue().unwrap();
    assert!(!is_readable(&*notifier));
    assert_eq!(errno(notifier.wait(Some(Duration::from_millis(1)))), Errno::TIMEDOUT);
}

#[test]
fn an_edge_notifier_fires_once_for_each_arrival() {
    let host = Host::new();
    let ((active, passive), notifier) = (host.pair(), Notifier::new(&host.hub, Trigger::Edge).unwrap());
    passive.receives.set_notifier(Some(&notifier)).unwrap();
    for cookie in 0..3 {
        passive.receive(cookie);
        active.send(cookie);
        assert_eq!(notifier.wait(PATIENCE), Ok("receives"));
        assert_eq!(errno(notifier.wait(NOW)), Errno::TIMEDOUT);
    }
}

#[test]
fn a_direct_waiter_comes_before_the_notifier_which_gets_what_is_left() {
    let host = Host::new();
    let ((active, passive), notifier) = (host.pair(), Notifier::new(&host.hub, Trigger::Level).unwrap());
    passive.receives.set_notifier(Some(&notifier)).unwrap();
    (0..3).for_each(|cookie| passive.receive(cookie));
    while_waiting(&passive.receives, 1, || active.send(0)).unwrap();
    assert!(!is_readable(&*notifier));
    let send_two = || {
        active.send(1);
        until(|| (passive.receives.status().unwrap().pending == 1).then_some(()));
        assert!(!is_readable(&*notifier));
        active.send(2);
    };
    while_waiting(&passive.receives, 2, send_two).unwrap();
    assert_eq!(notifier.wait(NOW), Ok("receives"));
}

struct Signal(mpsc::Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

fn as_task(dispatcher: &Evd, mut when_pending: impl FnMut()) -> Result<Event<Plain>> {
    let (signal, woken) = mpsc::channel();
    let waker = Waker::from(Arc::new(Signal(signal)));
    loop {
        match dispatcher.poll_event(&mut std::task::Context::from_waker(&waker)) {
            Poll::Ready(outcome) => return outcome,
            Poll::Pending => when_pending(),
        }
        woken.recv_timeout(PATIENCE.unwrap()).expect("a wake-up was lost");
    }
}

#[test]
fn a_task_wakes_for_a_post_a_release_and_a_close() {
    let dispatcher = Host::new().dispatcher(Streams::SOFTWARE, 4, "");
    assert_eq!(as_task(&dispatcher, || dispatcher.post(1).unwrap()).map(software), Ok(1));
    assert_eq!(errno(as_task(&dispatcher, || dispatcher.set_waitable(false).unwrap())), Errno::CANCELED);
    dispatcher.set_waitable(true).unwrap();
    assert_eq!(errno(as_task(&dispatcher, || dispatcher.close())), Errno::SHUTDOWN);
}

/// Each event is the only one outstanding, so a lost wake-up hangs. The delays sweep across the
/// moments at which the consumer stops spinning, arms and sleeps, and it changes its way of waiting.
#[test]
fn no_wake_up_is_lost_whenever_the_event_comes() {
    const ROUNDS: u32 = 3000;
    let host = Host::new();
    let mixed = host.dispatcher(Streams::COMPLETIONS | Streams::SOFTWARE, 4, "mixed");
    let (active, connection) = (host.neighbour().end(), host.dispatcher(Streams::CONNECTIONS, 4, ""));
    let passive = host.end_with(mixed.clone(), connection, None);
    let notifier = Notifier::new(&host.hub, Trigger::Edge).unwrap();
    host.join(&active, &passive);
    let (go, rounds) = mpsc::channel::<u32>();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in rounds {
                let began = std::time::Instant::now();
                while began.elapsed() < Duration::from_micros((round % 149).into()) {}
                if round % 5 == 0 {
                    mixed.post(round).unwrap();
                } else {
                    passive.receive(round);
                    active.try_post(Operation::Send(None), SendFlags::empty(), round).unwrap();
                }
            }
        });
        for round in 0..ROUNDS {
            mixed.set_notifier(Some(&notifier).filter(|_| round % 4 >= 2)).unwrap();
            go.send(round).unwrap();
            let event = match round % 4 {
                1 => as_task(&mixed, || {}).unwrap(),
                2 => notifier.wait(PATIENCE).and_then(|_| mixed.dequeue()).unwrap().unwrap(),
                _ => next(&mixed),
            };
            assert_eq!(if let Event::Completed(done) = event { done.cookie } else { software(event) }, round);
        }
        drop(go);
    });
}

#[test]
fn a_look_at_a_notifier_is_not_a_use_of_it() {
    let notifier = Notifier::new(&Host::new().hub, Trigger::Edge).unwrap();
    std::thread::scope(|scope| {
        let looker =
            scope.spawn(|| (0..100_000).for_each(|_| assert_eq!(errno(notifier.wait(NOW)), Errno::TIMEDOUT)));
        while !looker.is_finished() {
            notifier.check_unused().unwrap();
        }
    });
}
