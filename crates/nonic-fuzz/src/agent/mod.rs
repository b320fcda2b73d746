//! The agent's messages: a few callers say what they like to a new agent, beside one that behaves.

mod caller;

use std::net::SocketAddr;
use std::time::Duration;

use nonic_agent::messages::{
    self, Badge, Binding, EndId, Greeting, Hello, Hint, Membership, Notice, Order, Path, ProcessId, Purpose,
    Refusal, Reply, Request, Serial,
};
use nonic_agent::{Agent, Blueprint, FabricId, xrc};
use nonic_proto::cm::{Command, Offer, PortSpace};
use nonic_proto::fault::Rebuff;
use nonic_proto::subnet::{DeviceIndex, Edit, LinkLayer, PKey, Passage, PortId, SubnetId, Wish};
use nonic_proto::{Gid, Lid, Qpn, Slot, Transport};
use serde::{Deserialize, Serialize};

use self::caller::Caller;
use crate::victim::until;
use crate::{Target, script};

pub const TARGET: Target = Target { name: "agent", run, seeds };

const SEATS: usize = 3;
const BYSTANDERS_PORT: u16 = 9;

/// The bystander's, which the fabric is begun with.
type Setup = (LinkLayer, Wish);

/// Each is taken by the caller in one seat.
#[derive(Clone, Serialize, Deserialize)]
enum Deed {
    Join(String),
    Greet(Vec<u8>),
    Ask(Request),
    /// With the serial number of the last request.
    AskAgain(Request),
    Hint(Vec<u8>),
    Babble(Vec<u8>),
    Leave,
}

type Step = (u8, Deed);

struct Stage {
    fabric: FabricId,
    blueprint: Blueprint,
    seats: [Option<Caller>; SEATS],
    /// Real ones differ from run to run, so a script counts those that have been given out.
    processes: Vec<ProcessId>,
    slots: Vec<(Slot, ProcessId)>,
    granted: usize,
}

fn run(input: &[u8]) -> usize {
    let Some((setup, steps)) = script::read::<Setup, Step>(input) else { return 0 };
    let fabric = FabricId::new(format!("fuzz-{:x}", nonic_os::random().unwrap()));
    let (agent, bystander) = (Agent::bind(fabric.clone()).unwrap(), Caller::connect(&fabric));
    Agent::raise_descriptor_limit();
    let agent = std::thread::spawn(|| agent.run(Duration::ZERO));
    let granted = play(fabric, bystander, setup, steps);
    // No agent may outlast its input: the leak check can miss a thread while others are ending.
    until("the agent to end", || agent.is_finished().then_some(()));
    assert_eq!(agent.join().unwrap(), Ok(()));
    granted
}

/// Every caller has gone when it returns.
fn play(fabric: FabricId, mut bystander: Caller, (layer, wish): Setup, steps: Vec<Step>) -> usize {
    let blueprint = Blueprint { layer, wish, attachment: None };
    let (seats, processes, slots, granted) = Default::default();
    let mut stage = Stage { fabric, blueprint, seats, processes, slots, granted };
    if !matches!(bystander.greet(&stage.join("bystander".into())), Some(Greeting::Welcome { .. })) {
        return 0;
    }
    let slot = Request::TakeSlot { nth: 0, is_needed: true };
    stage.note(&bystander.ask(&slot), bystander.process);
    bystander.ask(&bind(0, BYSTANDERS_PORT)).unwrap();

    for (seat, deed) in steps {
        stage.take_step(usize::from(seat) % SEATS, deed);
    }

    assert!(matches!(bystander.ask(&slot), Ok(Reply::Slot(own)) if own == stage.slots[0].0));
    assert_eq!(bystander.ask(&bind(1, BYSTANDERS_PORT)).err(), Some(Refusal::PortInUse));
    bystander.ask(&Request::Manage(Order::LetGo)).unwrap();
    stage.granted
}

impl Stage {
    fn take_step(&mut self, seat: usize, deed: Deed) {
        match (deed, &mut self.seats[seat]) {
            (Deed::Join(program), _) => self.greet(seat, self.join(program)),
            (Deed::Greet(hello), _) => self.greet(seat, self.confine_hello(hello)),
            (Deed::Ask(request), Some(_)) => self.ask(seat, request),
            (Deed::AskAgain(request), Some(caller)) => {
                caller.serial.0 = caller.serial.0.saturating_sub(1);
                self.ask(seat, request);
            }
            (Deed::Hint(hint), Some(caller)) => caller.hint(&hint),
            (Deed::Babble(bytes), Some(caller)) if messages::decode::<(Serial, Request)>(&bytes).is_err() => {
                _ = (messages::decode::<Greeting>(&bytes), messages::decode::<Notice>(&bytes));
                _ = messages::decode::<Result<Reply, Refusal>>(&bytes);
                assert_eq!(caller.exchange(&bytes), None, "nonsense was answered");
                self.seats[seat] = None;
            }
            (Deed::Leave, caller) => *caller = None,
            _ => {}
        }
        self.seats.iter().flatten().for_each(Caller::read_notices);
    }

    fn join(&self, program: String) -> Vec<u8> {
        caller::hello(Purpose::Join { program, blueprint: self.blueprint.clone(), badge: Badge(0) })
    }

    fn greet(&mut self, seat: usize, hello: Vec<u8>) {
        let mut caller = Caller::connect(&self.fabric);
        let greeting = caller.greet(&hello);
        if let Some(Greeting::Welcome { process, .. }) = greeting {
            assert!(!self.processes.contains(&process));
            self.processes.push(process);
        }
        let is_in = matches!(greeting, Some(Greeting::Welcome { .. } | Greeting::AtYourService));
        self.seats[seat] = is_in.then_some(caller);
    }

    fn ask(&mut self, seat: usize, request: Request) {
        let Some((request, caller)) = self.confine(request).zip(self.seats[seat].as_mut()) else { return };
        let (reply, process) = (caller.ask(&request), caller.process);
        self.granted += usize::from(reply.is_ok());
        self.note(&reply, process);
    }

    /// No slot is given to two.
    fn note(&mut self, reply: &Result<Reply, Refusal>, process: Option<ProcessId>) {
        if let (Ok(Reply::Slot(slot)), Some(process)) = (reply, process) {
            assert!(self.slots.iter().all(|(given, owner)| given != slot || *owner == process));
            self.slots.push((*slot, process));
        }
    }

    /// The agent gets no socket and no attachment, so whatever address a script names, nothing is sent to it.
    fn confine(&self, mut request: Request) -> Option<Request> {
        match &mut request {
            Request::TakeSocket(_) => return None,
            Request::Manage(Order::KeepUp(blueprint)) => blueprint.attachment = None,
            Request::FindSlot(slot) => {
                *slot = self.slots.get(usize::from(slot.0)).map_or(*slot, |real| real.0)
            }
            Request::FindProcess(process)
            | Request::Manage(
                Order::Inspect(process)
                | Order::SetFaults(Some(process), _)
                | Order::ShowFaults(Some(process)),
            ) => *process = self.processes.get(process.0 as usize).copied().unwrap_or(*process),
            _ => {}
        }
        Some(request)
    }

    fn confine_hello(&self, hello: Vec<u8>) -> Vec<u8> {
        match messages::decode::<(Hello, Purpose)>(&hello) {
            Ok((versions, Purpose::Join { program, blueprint, badge })) => {
                let blueprint = Blueprint { attachment: None, ..blueprint };
                messages::encode(&(versions, Purpose::Join { program, blueprint, badge }))
            }
            _ => hello,
        }
    }
}

fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

fn bind(end: u64, port: u16) -> Request {
    let (space, address) = (PortSpace::Tcp, address(port));
    let binding = Binding { space, address, reuse: false, one_family: false, destination: None };
    Request::Bind { end: EndId::Own(end), binding }
}

fn seeds() -> Vec<Vec<u8>> {
    let wish = Wish { devices: Some(2), ports: Some(2), ..Wish::default() };
    let blueprint = Blueprint { layer: LinkLayer::InfiniBand, wish: wish.clone(), attachment: None };
    let seed = |requests: Vec<(u8, Request)>| {
        let mut steps = vec![(0, Deed::Join("a".into())), (1, Deed::Join("b".into()))];
        steps.push((2, Deed::Greet(caller::hello(Purpose::Manage))));
        steps.extend(requests.into_iter().map(|(seat, request)| (seat, Deed::Ask(request))));
        steps.extend([
            (1, Deed::Hint(messages::encode(&Hint::DataArrived(EndId::Spawned(1))))),
            (1, Deed::AskAgain(Request::Subscribe)),
            (0, Deed::Leave),
            (1, Deed::Babble(vec![0, 0x7f])),
        ]);
        script::write((blueprint.layer, &wish), steps)
    };
    let order = |order| (2, Request::Manage(order));
    let faults = |text: &str| (0, Request::Tap(Some(text.parse().unwrap())));
    let cut = |edit: fn(PortId) -> Edit| order(Order::Edit(edit(PortId::FIRST)));
    let mut outage = connection();
    outage.insert(4, cut(Edit::Disable));
    outage.push(cut(Edit::Enable));
    let orders = [
        Order::Survey,
        Order::ListPrograms { after: None },
        Order::Inspect(ProcessId(0)),
        Order::KeepUp(blueprint.clone()),
        Order::SetFaults(Some(ProcessId(1)), "fail=send@2,fatal=qp".parse().unwrap()),
        Order::ShowFaults(None),
        Order::CountLagging,
    ];
    let edits = [
        Edit::Lid(PortId::FIRST, Lid(40)),
        Edit::PKeys(PortId::FIRST, vec![PKey::DEFAULT]),
        Edit::Manager(PortId::FIRST, Lid(50)),
        Edit::Subnet(PortId::FIRST, SubnetId(2)),
        Edit::Remove(DeviceIndex(1)),
    ];
    let scripts = [
        connection(),
        outage,
        [vec![faults("dup=50%,delay=1us"), (1, Request::Capture)], connection()].concat(),
        [lookups(), edits.map(Order::Edit).map(order).into()].concat(),
        orders.map(order).into(),
        xrc_target(),
    ];
    scripts.map(seed).into()
}

fn connection() -> Vec<(u8, Request)> {
    let (end, transport, spawned) = (EndId::Own(0), Transport::Rc, EndId::Spawned(1));
    let passage = Passage { from: PortId::FIRST, to: PortId::FIRST, pkey: PKey::DEFAULT };
    let path = Path { local: address(2), remote: address(1), passage, traffic_class: 0, wire: None };
    let offer = || Offer::bare(transport, Qpn::truncate(2), b"hi");
    vec![
        (1, bind(0, 1)),
        (1, Request::Listen { end, transport, one_family: false, has_ip_header: true }),
        (0, bind(0, 2)),
        (0, Request::Connect { end, path, offer: offer() }),
        (1, Request::Command { end: spawned, command: Command::Accept(offer()) }),
        (0, Request::Command { end, command: Command::Establish }),
        (0, Request::Command { end, command: Command::Disconnect }),
        (1, Request::Destroy { end: spawned }),
        (0, bind(1, 0)),
        (0, Request::ConnectInVain { end: EndId::Own(1), transport, rebuff: Rebuff::Reject(28) }),
    ]
}

fn lookups() -> Vec<(u8, Request)> {
    let member = Membership { group: Gid([0xff; 16]), port: PortId::FIRST, qp: Some(Qpn::truncate(2)) };
    vec![
        (0, Request::TakeSlot { nth: 0, is_needed: false }),
        (1, Request::FindSlot(Slot(1))),
        (1, Request::FindProcess(ProcessId(0))),
        (1, Request::Subscribe),
        (0, Request::JoinGroup(member)),
        (1, Request::JoinGroup(member)),
        (1, Request::FindReceivers(member.group)),
        (1, Request::LeaveGroup(member)),
    ]
}

fn xrc_target() -> Vec<(u8, Request)> {
    use xrc::Request::*;
    let key = Some(xrc::DomainKey { device: DeviceIndex(0), file_system: 1, inode: 1 });
    let (domain, qpn) = (xrc::DomainId(1), Slot(Slot::SHARED.start).qpn(0));
    let requests = [
        (0, OpenDomain(key, xrc::Creation::Always)),
        (1, OpenDomain(key, xrc::Creation::Never)),
        (0, CreateTarget(domain, vec![1])),
        (1, OpenTarget(domain, qpn)),
        (1, ChangeTarget(xrc::TargetRecord { qpn, domain, revision: 0, state: vec![2] }, Some(1))),
        (1, TakeBatons),
        (1, CloseTarget(qpn)),
        (1, CloseDomain(domain)),
    ];
    requests.map(|(seat, request)| (seat, Request::Xrc(request))).into()
}
