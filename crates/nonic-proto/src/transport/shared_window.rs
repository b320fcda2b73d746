//! One window for all of a process's QPs that send to one other process.
//!
//! They fill the same socket buffer, and a thousand windows of two packets would still overflow it.
//! A QP that finds no room waits in line, and its retry clock stands until its turn comes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::retry_clock::LEAST_TIMEOUT;
use super::window::Window;
use crate::Mtu;

/// A turn is not worth less, unless the window is small.
const LEAST_TURN: u32 = 16;
const MOST_DOUBLINGS: u32 = 16;

/// `W` names a QP that waits.
pub struct SharedWindow<W> {
    window: Window,
    on_the_way: u32,
    /// Counts the times that all packets on the way were written off.
    epoch: u32,
    /// How often that has happened since the last ACK.
    silences: u32,
    quiet_since: Instant,
    halved_at: Option<Instant>,
    /// Longer than a round trip.
    patience: Duration,
    waiting: VecDeque<W>,
}

/// What one QP has of it.
#[derive(Default)]
pub struct Share {
    packets: u32,
    epoch: u32,
    is_waiting: bool,
}

/// What has happened to a requester since it last said.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub on_the_way: u32,
    pub acknowledged: u32,
    pub has_lost: bool,
    pub patience: Option<Duration>,
}

impl<W> SharedWindow<W> {
    pub fn new(mtu: Mtu, now: Instant) -> Self {
        Self {
            window: Window::new(mtu),
            on_the_way: 0,
            epoch: 0,
            silences: 0,
            quiet_since: now,
            halved_at: None,
            patience: LEAST_TIMEOUT,
            waiting: VecDeque::new(),
        }
    }

    /// Returns how many packets the QP may have on the way. Others that wait come first, unless it `has_turn`.
    #[inline]
    pub fn report(&mut self, share: &mut Share, usage: Usage, has_turn: bool, now: Instant) -> u32 {
        self.patience = usage.patience.unwrap_or(self.patience);
        if usage.acknowledged > 0 {
            self.window.grow(usage.acknowledged, self.on_the_way);
            (self.silences, self.quiet_since) = (0, now);
        }
        // One overflow hits many QPs, and counts once.
        if usage.has_lost && self.halved_at.is_none_or(|at| at + self.patience / 4 <= now) {
            self.window.halve();
            self.halved_at = Some(now);
        }
        share.is_waiting &= !has_turn;
        self.charge(share, usage.on_the_way, now);
        share.packets + if has_turn || self.waiting.is_empty() { self.room() } else { 0 }
    }

    /// The QP now has this many packets on the way.
    #[inline]
    pub fn charge(&mut self, share: &mut Share, packets: u32, now: Instant) {
        if self.on_the_way == 0 {
            self.quiet_since = now;
        }
        self.on_the_way =
            self.on_the_way + packets - if share.epoch == self.epoch { share.packets } else { 0 };
        (share.packets, share.epoch) = (packets, self.epoch);
    }

    /// For a QP that has packets to send and none on the way. Returns whether it is the only one in line.
    pub fn wait(&mut self, share: &mut Share, waiter: W) -> bool {
        let joins = !std::mem::replace(&mut share.is_waiting, true);
        self.waiting.extend(joins.then_some(waiter));
        joins && self.waiting.len() == 1
    }

    pub fn has_line(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The QP whose turn it is, if there is room. While there is a line, call this every millisecond.
    pub fn poll_turn(&mut self, now: Instant) -> Option<W> {
        let has_room = |shared: &Self| shared.room() >= LEAST_TURN.min(shared.window.packets().div_ceil(2));
        // Packets for QPs that have gone are never acknowledged, and must not block the line.
        if self.has_line() && !has_room(self) && self.quiet_since + self.patience <= now {
            (self.on_the_way, self.epoch) = (0, self.epoch.wrapping_add(1));
            (self.silences, self.quiet_since) = ((self.silences + 1).min(MOST_DOUBLINGS), now);
        }
        has_room(self).then(|| self.waiting.pop_front())?
    }

    /// A peer that says nothing at all is not congested, and all its QPs are to fail in good time.
    #[inline]
    fn room(&self) -> u32 {
        (self.window.packets() << self.silences).saturating_sub(self.on_the_way)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of `count` QPs has 16 packets to send, and sends what it may.
    fn crowd(count: usize, now: Instant) -> (SharedWindow<usize>, Vec<Share>) {
        let (mut shared, mut shares) = (SharedWindow::new(Mtu::B4096, now), Vec::new());
        for qp in 0..count {
            shares.push(Share::default());
            offer(&mut shared, &mut shares[qp], qp, false, now);
        }
        (shared, shares)
    }

    fn offer(shared: &mut SharedWindow<usize>, share: &mut Share, qp: usize, has_turn: bool, now: Instant) {
        match shared.report(share, Usage::default(), has_turn, now).min(16) {
            0 => _ = shared.wait(share, qp),
            packets => shared.charge(share, packets, now),
        }
    }

    #[test]
    fn turns_come_in_order_as_acks_make_room() {
        let now = Instant::now();
        let (mut shared, mut shares) = crowd(5, now);
        assert_eq!(shared.poll_turn(now), None);
        let done = Usage { acknowledged: 16, ..Usage::default() };
        assert_eq!(shared.report(&mut shares[0], done, false, now), 0, "it may not jump the line");
        for qp in [1, 2] {
            assert_eq!(shared.poll_turn(now), Some(qp));
            offer(&mut shared, &mut shares[qp], qp, true, now);
        }
        assert_eq!(shared.poll_turn(now), None);
    }

    #[test]
    fn a_dead_peer_holds_up_even_a_long_line_only_briefly() {
        let began = Instant::now();
        let ((mut shared, mut shares), mut now) = (crowd(60_000, began), began);
        while shared.has_line() {
            match shared.poll_turn(now) {
                Some(qp) => offer(&mut shared, &mut shares[qp], qp, true, now),
                None => now += Duration::from_millis(1),
            }
        }
        assert_eq!(now - began, 15 * LEAST_TIMEOUT);
    }
}
