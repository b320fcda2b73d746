//! How the agent and a process find a version in common, or say why they cannot.

use std::os::fd::AsFd;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nonic_agent::messages::{self, Badge, Greeting, Hello, Purpose, Versions};
use nonic_agent::{Agent, Blueprint, Client, FabricId, JoinError, launch_executable};
use nonic_os::Errno;
use nonic_os::socket::{Listener, Socket};
use nonic_os::vitals::Vitals;

const OURS: Versions = Versions::OURS;
const FUTURE: Versions = Versions { lowest: OURS.highest + 1, highest: OURS.highest + 5, features: 0 };

fn fabric(name: &str) -> FabricId {
    FabricId::new(format!("test/{name}-{}", std::process::id()))
}

fn arena() -> impl AsFd {
    nonic_os::segment::create(c"test", size_of::<Vitals>()).unwrap()
}

/// Sends `hello` to a new agent, which must look for callers before it finds itself idle.
fn greet(name: &str, hello: &[u8]) -> (Result<Greeting, Errno>, JoinHandle<Result<(), Errno>>) {
    let fabric = fabric(name);
    let agent = Agent::bind(fabric.clone()).unwrap();
    let socket = Socket::connect(&fabric.socket_name()).unwrap();
    socket.send(hello, Some(arena().as_fd())).unwrap();
    let agent = thread::spawn(|| agent.run(Duration::ZERO));
    (socket.receive().and_then(|(greeting, _)| messages::decode(&greeting)), agent)
}

#[test]
fn a_newer_process_is_met_at_our_version_without_its_features() {
    let purpose = Purpose::Join { program: "test".into(), blueprint: Blueprint::default(), badge: Badge(0) };
    let mut hello =
        messages::encode(&(Hello(Versions { lowest: OURS.lowest, features: u64::MAX, ..FUTURE }), purpose));
    hello.extend(b"a field from the future");
    let (greeting, agent) = greet("newer", &hello);
    assert!(matches!(greeting, Ok(Greeting::Welcome { agreed: OURS, .. })), "{greeting:?}");
    assert_eq!(agent.join().unwrap(), Ok(()), "the agent ends once it is idle");
}

#[test]
fn a_process_with_no_version_in_common_is_told_ours() {
    let (greeting, _) = greet("apart", &messages::encode(&Hello(FUTURE)));
    assert!(matches!(greeting, Ok(Greeting::NoCommonVersion(OURS))), "{greeting:?}");
}

#[test]
fn nonsense_ends_that_connection_and_not_the_agent() {
    let (greeting, agent) = greet("nonsense", &[0xff; 40]);
    assert_eq!(greeting.err(), Some(Errno::CONNRESET));
    assert_eq!(agent.join().unwrap(), Ok(()));
}

#[test]
fn an_agent_with_no_version_in_common_is_explained() {
    let fabric = fabric("future");
    let listener = Listener::bind(&fabric.socket_name()).unwrap();
    let agent = thread::spawn(move || {
        let socket = retry(|| listener.accept());
        retry(|| socket.receive());
        socket.send(&messages::encode(&Greeting::NoCommonVersion(FUTURE)), None).unwrap();
    });
    let error = Client::join(&fabric, &Blueprint::default(), arena().as_fd(), &launch_executable(None))
        .err()
        .unwrap();
    agent.join().unwrap();
    assert_eq!(error.errno(), Errno::PROTONOSUPPORT);
    let [theirs, ours] = [FUTURE, OURS].map(|side| format!("{} to {}", side.lowest, side.highest));
    let cause = format!("the fabric's agent speaks versions {theirs} and this nonic speaks {ours}:");
    assert!(error.to_string().starts_with(&cause), "{error}");
}

#[test]
fn a_missing_agent_program_is_named() {
    let join = |program: Option<&str>| {
        Client::join(
            &fabric("none"),
            &Blueprint::default(),
            arena().as_fd(),
            &launch_executable(program.map(Into::into)),
        )
        .err()
    };
    assert!(matches!(join(None), Some(JoinError::NoAgent)));
    assert!(matches!(join(Some("/nonexistent/nonic")), Some(JoinError::CannotStart(_, Errno::NOENT))));
}

fn retry<T>(attempt: impl Fn() -> Result<T, Errno>) -> T {
    loop {
        match attempt() {
            Err(Errno::AGAIN) => thread::sleep(Duration::from_millis(1)),
            outcome => return outcome.unwrap(),
        }
    }
}
