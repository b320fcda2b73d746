//! What an agent leaves to the next, should it be killed. Every process of the fabric holds the one
//! descriptor that keeps all of it.

mod kept;
mod ledger;
mod vault;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nonic_os::socket::{Listener, Socket};
use nonic_os::uninherited::Uninherited;
use nonic_os::{Errno, await_readable, claim, errno_of};
use serde::{Deserialize, Serialize};

pub use self::kept::{Clerk, Kept, KeptValue};
pub use self::ledger::{Batch, Ledger, Records};
pub use self::vault::{Vault, contents};
use super::ROUND;
use crate::FabricId;
use crate::messages::{self, Greeting, Hello, Purpose, Versions};

pub struct Estate {
    vault: Vault,
    pub ledger: Ledger,
    /// It holds the RoCE sockets, which come and go.
    pub harbour: Vault,
    batons: Option<OwnedFd>,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Item {
    /// The claim to the estate's name. While that is taken, no agent begins afresh.
    Title(String),
    Slot,
    Ledger,
    HarbourSlot,
    HarbourKeeper,
    Batons,
}

impl Estate {
    /// Makes one if the fabric has none, and otherwise waits for a process to bring it. None if
    /// nobody calls for `idle`.
    pub fn obtain(
        fabric: &FabricId,
        listener: &Listener,
        idle: Duration,
    ) -> Result<Option<(Self, Records)>, Errno> {
        let mut last_call = Instant::now();
        loop {
            match claim::take(&fabric.estate_name()) {
                Ok(title) => return Ok(Some((Self::found(fabric, title)?, Records::new()))),
                Err(Errno::ADDRINUSE) if last_call.elapsed() >= idle => return Ok(None),
                Err(Errno::ADDRINUSE) => _ = await_readable(listener, ROUND / 10),
                Err(errno) => return Err(errno),
            }
            if let Some(caller) = listener.accept().ok().filter(Socket::is_same_user) {
                last_call = Instant::now();
                if let Ok(inherited) =
                    ask_for_keeper(&caller).and_then(|keeper| Self::inherit(fabric, keeper))
                {
                    return Ok(Some(inherited));
                }
            }
        }
    }

    fn found(fabric: &FabricId, title: Uninherited) -> Result<Self, Errno> {
        let (vault, harbour) = (Vault::new()?, Vault::new()?);
        let ledger = Ledger::new().map_err(|error| errno_of(&error))?;
        vault.put(Item::Title(fabric.estate_name()), title.as_fd())?;
        vault.put(Item::Slot, vault.slot.as_fd())?;
        vault.put(Item::Ledger, ledger.as_fd())?;
        vault.put(Item::HarbourSlot, harbour.slot.as_fd())?;
        vault.put(Item::HarbourKeeper, harbour.keeper.as_fd())?;
        Ok(Self { vault, ledger, harbour, batons: None })
    }

    fn inherit(fabric: &FabricId, keeper: Uninherited) -> Result<(Self, Records), Errno> {
        let mut items = contents::<Item>(&keeper)?;
        let mut take = |wanted: Item| {
            let place = items.iter().position(|(item, _)| *item == wanted).ok_or(Errno::PROTO)?;
            Ok::<_, Errno>(items.swap_remove(place).1)
        };
        take(Item::Title(fabric.estate_name()))?;
        let vault = Vault { slot: take(Item::Slot)?.into(), keeper: keeper.into() };
        let harbour =
            Vault { slot: take(Item::HarbourSlot)?.into(), keeper: take(Item::HarbourKeeper)?.into() };
        let (ledger, records) = Ledger::open(take(Item::Ledger)?.into()).map_err(|error| errno_of(&error))?;
        Ok((Self { vault, ledger, harbour, batons: take(Item::Batons).ok().map(OwnedFd::from) }, records))
    }

    pub fn keeper(&self) -> BorrowedFd<'_> {
        self.vault.keeper.as_fd()
    }

    pub fn batons(&self) -> Option<BorrowedFd<'_>> {
        self.batons.as_ref().map(AsFd::as_fd)
    }

    pub fn provide_batons(&mut self) -> Result<(), Errno> {
        if self.batons.is_none() {
            let file = nonic_os::segment::create(c"nonic-xrc", size_of::<crate::xrc::Batons>())?;
            self.vault.put(Item::Batons, file.as_fd())?;
            self.batons = Some(file);
        }
        Ok(())
    }

    /// The fabric has ended, though a child of a bare `clone` may still hold the keeper.
    pub fn wind_up(&self) {
        self.vault.empty();
    }
}

/// A caller that is too slow simply connects again.
fn ask_for_keeper(caller: &Socket) -> Result<Uninherited, Errno> {
    await_readable(caller, ROUND);
    let (hello, carried) = caller.receive()?;
    let Hello(theirs) = messages::decode(&hello)?;
    let greeting = match Versions::OURS.overlap(theirs).map(|_| messages::decode(&hello)).transpose()? {
        Some((Hello(_), Purpose::HandOver)) => return carried.ok_or(Errno::MFILE),
        Some(_) => Greeting::AwaitsEstate,
        None => Greeting::NoCommonVersion(Versions::OURS),
    };
    caller.send(&messages::encode(&greeting), None).and(Err(Errno::AGAIN))
}
