//! Giving faults to programs, as they join and while they run.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use nonic_os::uninherited::Uninherited;
use nonic_proto::fault::Faults;

use super::Server;
use crate::capture::Capture;
use crate::messages::{Notice, ProcessId, Refusal, Reply};

impl Server {
    /// The reply has the faults that the process is to start with.
    pub(super) fn tap(&mut self, process: ProcessId, own: Option<Faults>) -> Reply {
        let taps = &mut self.connections.taps;
        let faults = own.unwrap_or_else(|| taps.fabric.clone());
        taps.set_faults(process, faults.clone(), Instant::now());
        self.publish_wish_for_packets(process);
        Reply::Faults(faults)
    }

    pub(super) fn take_capture(&mut self, process: ProcessId, file: Option<Uninherited>) -> Reply {
        let layer = self.subnet.layout().first_port().layer;
        if let Some(capture) = file.and_then(|file| Capture::of(file, layer).ok()) {
            self.connections.taps.set_capture(process, capture);
        }
        self.publish_wish_for_packets(process);
        Reply::Done
    }

    fn publish_wish_for_packets(&self, process: ProcessId) {
        let wants_packets = self.connections.taps.wants_packets(process).into();
        self.members
            .vitals(process)
            .into_iter()
            .for_each(|vitals| vitals.wants_packets.store(wants_packets, SeqCst));
    }

    /// Of one program, or else of all that are here and all that come.
    pub(super) fn set_faults(
        &mut self,
        program: Option<ProcessId>,
        faults: Faults,
    ) -> Result<Reply, Refusal> {
        self.check_running()?;
        let (mut lasting, now) = (faults.clone(), Instant::now());
        lasting.take_blows();
        match program {
            Some(process) if !self.members.contains(process) => return Err(Refusal::NotFound),
            Some(_) => {}
            None => *self.connections.taps.fabric = lasting.clone(),
        }
        let is_meant = |process: ProcessId| program.is_none_or(|one| one == process);
        let members: Vec<_> = self.members.ids().collect();
        for process in members.iter().copied().filter(|process| is_meant(*process)) {
            self.connections.taps.set_faults(process, lasting.clone(), now);
            self.publish_wish_for_packets(process);
        }
        // The others may have to send it packets from now on.
        for process in members {
            let notice = Notice::Faults(is_meant(process).then(|| faults.clone()));
            self.mail.notify_and_mark(process, notice);
        }
        // A partition may have ended.
        self.connections.adopt(self.connections.layout().clone(), now);
        Ok(Reply::Done)
    }

    pub(super) fn show_faults(&mut self, program: Option<ProcessId>) -> Result<Reply, Refusal> {
        self.check_running()?;
        let taps = &self.connections.taps;
        let faults = program.map_or(Some(&*taps.fabric), |process| taps.faults_of(process));
        Ok(Reply::Faults(faults.cloned().unwrap_or_default()))
    }
}
