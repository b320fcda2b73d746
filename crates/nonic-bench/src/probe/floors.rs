//! What the machine can do with no protocol at all.

use std::hint::black_box;
use std::io::IoSlice;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::atomic::{AtomicU64, Ordering::Acquire};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memmap2::MmapMut;
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::uio::{RemoteIoVec, process_vm_writev};
use nix::unistd::{Pid, getpid};

use super::{Cores, Readings, partner, time_round_trips};

const BLOCK_BYTES: usize = 64 << 10;
const SPELL: Duration = Duration::from_millis(250);

pub fn memcpy(cores: Cores) -> Result<Readings> {
    partner::pin(&[cores.first])?;
    let (source, mut target) = (block()?, block()?);
    let bytes_a_second = stream(|| {
        black_box(&mut target).copy_from_slice(black_box(&source));
        Ok(BLOCK_BYTES)
    })?;
    Ok(vec![("GB/s", bytes_a_second / 1e9)])
}

pub fn cross_copy(cores: Cores) -> Result<Readings> {
    let partner = cores.pair(|phone| {
        let mut target = block()?;
        phone.say(target.as_mut_ptr().expose_provenance() as u64)?;
        phone.hear().map(drop)
    })?;
    let (source, target) = (block()?, partner.phone.hear()? as usize);
    let bytes_a_second = stream(|| write_into(partner.id, target, &source))?;
    Ok(vec![("GB/s", bytes_a_second / 1e9)])
}

pub fn cross_copy_latency(cores: Cores) -> Result<Readings> {
    // A fork leaves it at the same address in both processes.
    static INBOX: AtomicU64 = AtomicU64::new(0);
    let send = |to, word: u64| write_into(to, INBOX.as_ptr().expose_provenance(), &word.to_ne_bytes());
    let expect = |word| while INBOX.load(Acquire) != word {};
    // SAFETY: it takes no pointer. Yama lets a child write to its parent only after this.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(std::process::id())) };
    let parent = getpid();
    let partner = cores.pair(|phone| {
        send(parent, 0)?;
        phone.say(0)?;
        (1..=u64::MAX).try_for_each(|word| {
            expect(word);
            send(parent, word).map(drop)
        })
    })?;
    partner.phone.hear()?;
    time_round_trips(|word| send(partner.id, word).map(|_| expect(word)))
}

pub fn unix_socket(cores: Cores) -> Result<Readings> {
    let partner = cores.pair(|phone| {
        loop {
            phone.say(phone.hear()?)?;
        }
    })?;
    time_round_trips(|word| partner.phone.say(word).and_then(|()| partner.phone.hear()).map(drop))
}

/// The segments are as long as RoCEv2's at an MTU of 4,096, and only what arrives is counted.
pub fn udp(cores: Cores) -> Result<Readings> {
    const SEGMENT_BYTES: usize = 12 + 4096 + 4;
    let bind = || UdpSocket::bind((Ipv4Addr::LOCALHOST, 0));
    let (sender, receiver) = (bind()?, bind()?);
    sender.connect(receiver.local_addr()?)?;
    setsockopt(&sender, sockopt::UdpGsoSegment, &(SEGMENT_BYTES as i32))?;
    setsockopt(&receiver, sockopt::UdpGroSegment, &true)?;
    receiver.set_nonblocking(true)?;
    let mut buffer = block()?;
    let partner = cores.pair(|phone| {
        phone.meet()?;
        loop {
            sender.send(&buffer[..BLOCK_BYTES / SEGMENT_BYTES * SEGMENT_BYTES])?;
        }
    })?;
    partner.phone.meet()?;
    let bytes_a_second = stream(|| Ok(receiver.recv(&mut buffer).unwrap_or(0)))?;
    ensure!(bytes_a_second > 0.0, "no UDP arrived over loopback");
    Ok(vec![("GB/s", bytes_a_second / 1e9)])
}

/// Repeats a step that returns how many bytes it has moved, and gives the bytes for each second.
fn stream(mut step: impl FnMut() -> Result<usize>) -> Result<f64> {
    const STEPS_BETWEEN_LOOKS: usize = 64;
    let (began, mut bytes) = (Instant::now(), 0);
    while began.elapsed() < SPELL {
        bytes += (0..STEPS_BETWEEN_LOOKS).map(|_| step()).sum::<Result<usize>>()?;
    }
    Ok(bytes as f64 / began.elapsed().as_secs_f64())
}

/// Whole pages of its own, which a page that was only ever read would not be.
fn block() -> Result<MmapMut> {
    let mut block = MmapMut::map_anon(BLOCK_BYTES)?;
    block.fill(1);
    Ok(block)
}

fn write_into(process: Pid, address: usize, bytes: &[u8]) -> Result<usize> {
    let target = RemoteIoVec { base: address, len: bytes.len() };
    process_vm_writev(process, &[IoSlice::new(bytes)], &[target]).context("process_vm_writev is refused")
}
