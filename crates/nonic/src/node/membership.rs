//! Joining and leaving a fabric.

use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use nonic_agent::{Client, Joined, Launch};
use nonic_os::fork::Tenure;
use nonic_os::mappings::Mappings;
use nonic_os::segment::Segment;
use nonic_os::spawn;

use super::{Ids, Node, Subnet};
use crate::error::{Error, Result};
use crate::host::{Arena, Host};
use crate::iwarp::Iwarp;
use crate::settings::Settings;
use crate::tap::Tap;
use crate::verbs::keys::Keys;
use crate::verbs::memory::Sharing;
use crate::wire::Wire;

/// The process's place on a fabric. Dropping it leaves, and ends its threads.
pub struct Membership {
    pub node: Arc<Node>,
    threads: Vec<JoinHandle<()>>,
}

impl Membership {
    /// Joins the fabric, and starts its agent if it has none.
    pub fn join(settings: &Settings, launch: &Launch) -> Result<Arc<Self>> {
        settings.check_net()?;
        nonic_os::barrier::enable();
        let (file, arena) = Arena::create()?;
        arena.nameplate.engrave();
        crate::showcase::open(&arena);
        crate::explain::heed(settings.quiet);
        let seed = crate::error::random()?;
        let (hand_over, service) = start_service(&arena, (!settings.two_copy.0).then_some(seed))?;
        if !settings.two_copy.0 && !settings.no_ptracer.0 {
            nonic_os::access::admit_same_user();
        }
        let Joined { client, process, layout } =
            Client::join(&settings.fabric_id(), &settings.blueprint(), file.as_fd(), launch)?;
        let (port, mappings) = (layout.first_port(), Arc::new(Mappings::open()));
        let (tap, faults) = Tap::open(settings, &client)?;
        let node = Arc::new(Node {
            tenure: Tenure::begin(),
            id: process,
            arena: arena.hold(0, 1),
            wire: (port.is_on_network && !port.is_iwarp()).then(|| Wire::open(&client, port)).transpose()?,
            iwarp: port.is_iwarp().then(|| Iwarp::new(settings)).transpose()?,
            agent: client,
            roads: Default::default(),
            parted: Default::default(),
            tray_desk: Default::default(),
            tap,
            subnet: Subnet::new(layout),
            subscriptions: Default::default(),
            groups: Default::default(),
            host: Host::new(process, arena, settings.two_copy.0),
            keys: Keys::new(seed as u16),
            sharing: Sharing::new(file, &mappings, settings),
            gates: Default::default(),
            xrc: Default::default(),
            mappings,
            service: Default::default(),
            ends: Default::default(),
            audit: crate::strict::Audit::new(settings.strict),
            limits: settings.limits,
            pinned_bytes: 0.into(),
            qps: Default::default(),
            pds: Ids::new(settings.limits.pds, "PDs"),
            cqs: Ids::new(settings.limits.cqs, "CQs"),
            srqs: Ids::new(settings.limits.srqs, "SRQs"),
            address_handles: Ids::new(settings.limits.address_handles, "address handles"),
        });
        node.adopt_faults(faults);
        _ = hand_over.send(node.clone());
        let mut membership = Self { node: node.clone(), threads: vec![service] };
        if node.wire.is_some() {
            let node = node.clone();
            let cover =
                spawn::thread("nonic-wire", move || node.wire.iter().for_each(|wire| wire.cover(&node)));
            membership.threads.push(cover.map_err(Error::os("start the wire's thread"))?);
        }
        if node.iwarp.is_some() {
            let node = node.clone();
            let cover =
                spawn::thread("nonic-iwarp", move || node.iwarp.iter().for_each(|iwarp| iwarp.cover(&node)));
            membership.threads.push(cover.map_err(Error::os("start the streams' thread"))?);
        }
        let control = spawn::thread("nonic-control", move || node.follow_notices());
        membership.threads.push(control.map_err(Error::os("start the control thread"))?);
        Ok(Arc::new(membership))
    }
}

/// Returns once the thread holds the pulse, which the agent wants to see. It then waits for its node.
fn start_service(
    arena: &Arc<Segment<Arena>>,
    token: Option<u64>,
) -> Result<(mpsc::Sender<Arc<Node>>, JoinHandle<()>)> {
    let (hand_over, node) = mpsc::channel::<Arc<Node>>();
    let (report, beating) = mpsc::channel();
    let arena = arena.clone();
    let thread = spawn::thread("nonic-service", move || {
        token.iter().for_each(|token| arena.vitals.invite(token));
        arena.vitals.pulse.beat_during(|| {
            _ = report.send(());
            node.recv().iter().for_each(|node| node.serve());
        });
    });
    let thread = thread.map_err(Error::os("start the service thread"))?;
    _ = beating.recv();
    Ok((hand_over, thread))
}

impl Drop for Membership {
    fn drop(&mut self) {
        let threads = std::mem::take(&mut self.threads);
        if !self.node.has_its_descriptors() {
            // A child's libc may have given these threads' stacks to new ones, and no descriptor is ours to close.
            return std::mem::forget((threads, self.node.clone()));
        }
        self.node.arena().nameplate.note_closing();
        // The pulse ends with the service thread. The agent then hangs up, which must not pass for its death.
        self.node.agent.stop_listening();
        self.node.stop_service();
        self.node.wire.iter().for_each(Wire::stop_covering);
        self.node.iwarp.iter().for_each(Iwarp::stop_covering);
        threads.into_iter().for_each(|thread| _ = thread.join());
        self.node.release_all_packets();
        self.node.agent.leave();
        self.node.ends.clear();
    }
}
