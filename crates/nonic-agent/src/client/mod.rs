//! A process's connection to its agent, and to each that takes over from it.

mod calls;
mod comeback;
mod search;

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use nonic_os::socket::Socket;
use nonic_os::{Errno, claim};
use nonic_proto::subnet::Layout;

pub use self::calls::Calls;
use self::comeback::{Comeback, Inbox};
pub use self::search::{JoinError, Launch, launch_executable};
pub(crate) use self::search::{greet, with_agent};
use crate::messages::{
    self, Badge, Greeting, Hint, LONGEST_PROGRAM_NAME, Notice, ProcessId, Purpose, Request, Serial,
};
use crate::{Blueprint, FabricId};

/// An agent that ends as soon as it has started must not keep the machine busy.
const SHORTEST_LIFE: Duration = Duration::from_millis(50);
/// How often a process that can get no agent tries again.
const LOST_PAUSE: Duration = Duration::from_secs(1);

pub struct Client {
    calls: Calls,
    inbox: Arc<Inbox>,
}

impl std::ops::Deref for Client {
    type Target = Calls;

    fn deref(&self) -> &Calls {
        &self.calls
    }
}

pub struct Joined {
    pub client: Client,
    pub process: ProcessId,
    pub layout: Layout,
}

impl Client {
    /// Joins `fabric` with the shared memory `arena`, whose pulse must be beating.
    pub fn join(
        fabric: &FabricId,
        blueprint: &Blueprint,
        arena: BorrowedFd,
        launch: &Launch,
    ) -> Result<Joined, JoinError> {
        with_agent(fabric, launch, || Self::try_to_join(fabric, blueprint, arena, launch))
    }

    fn try_to_join(
        fabric: &FabricId,
        blueprint: &Blueprint,
        arena: BorrowedFd,
        launch: &Launch,
    ) -> Result<Joined, JoinError> {
        let badge = Badge(nonic_os::random()?);
        let worn = claim::take(&badge.name())?;
        let purpose = Purpose::Join { program: program_name(), blueprint: blueprint.clone(), badge };
        let (socket, Greeting::Welcome { process, layout, fabric, .. }, notices) =
            greet(fabric, purpose, Some(arena))?
        else {
            return Err(Errno::PROTO.into());
        };
        let inbox = Arc::new(Inbox::new(notices.ok_or(Errno::MFILE)?.into()));
        let keeper = calls::exchange(&socket, (Serial(0), &Request::TakeKeeper), None)?.1;
        let comeback = Comeback {
            fabric: FabricId::new(fabric),
            launch: launch.clone(),
            member: (process, badge),
            worn,
            keeper: keeper.ok_or(Errno::MFILE)?,
            arena: arena.try_clone_to_owned().map_err(|error| nonic_os::errno_of(&error))?,
            inbox: inbox.clone(),
        };
        Ok(Joined { client: Self { calls: Calls::new(socket, Some(comeback))?, inbox }, process, layout })
    }

    pub fn hint(&self, hint: &Hint) {
        self.send_hint(hint, None);
    }

    /// Has the agent close an iWARP socket in good order, should this process end first.
    pub fn entrust(&self, socket: BorrowedFd) {
        self.send_hint(&Hint::Stream, Some(socket));
    }

    fn send_hint(&self, hint: &Hint, descriptor: Option<BorrowedFd>) {
        if self.calls.is_intact() {
            _ = self.inbox.newest().try_send(&messages::encode(hint), descriptor);
        }
    }

    /// Gives `hear` each notice once, until `stop_listening`. It gets an error if the agent has gone
    /// and no other can be had, and the search goes on.
    pub fn listen(&self, mut hear: impl FnMut(Result<Notice, JoinError>)) {
        let mut last = Serial::default();
        while !self.inbox.is_closed.load(SeqCst) {
            let (socket, began) = (self.inbox.oldest(), Instant::now());
            while let Some((serial, notice)) = self.next_notice(&socket) {
                match notice {
                    Notice::Mark => self.hint(&Hint::Reached(serial)),
                    notice if serial > last => hear(Ok(notice)),
                    _ => {}
                }
                last = last.max(serial);
            }
            drop(socket);
            if !self.inbox.turn_to_next() {
                self.inbox.pause(SHORTEST_LIFE.saturating_sub(began.elapsed()));
                self.find_next_agent(&mut hear);
            }
            self.calls.is_intact().then(|| self.inbox.keep_spare());
        }
    }

    fn find_next_agent(&self, hear: &mut impl FnMut(Result<Notice, JoinError>)) {
        while !self.inbox.is_closed.load(SeqCst)
            && let Err(error) = self.calls.come_back_unless(|| self.inbox.turn_to_next())
            && !self.inbox.is_closed.load(SeqCst)
        {
            hear(Err(error));
            self.inbox.pause(LOST_PAUSE);
        }
    }

    fn next_notice(&self, socket: &Socket) -> Option<(Serial, Notice)> {
        let (notice, _) = self.calls.is_intact().then(|| socket.receive())?.ok()?;
        messages::decode(&notice).ok()
    }

    pub fn stop_listening(&self) {
        self.inbox.close(self.calls.is_intact());
    }

    pub fn leave(&self) {
        self.calls.hang_up();
    }
}

/// The last part of `argv[0]`. The kernel's name for a process keeps only 15 bytes of it.
pub fn program_name() -> String {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().unwrap_or_default().to_string_lossy().chars().take(LONGEST_PROGRAM_NAME).collect()
}
