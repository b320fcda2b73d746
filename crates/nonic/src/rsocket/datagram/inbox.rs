//! The datagrams that have come, by either way.

use std::collections::VecDeque;
use std::net::SocketAddr;

use nonic_os::span::Span;

use super::peers::key;
use crate::rsocket::opening::Family;
use crate::rsocket::options::Options;
use crate::rsocket::transfer::{Pieces, Received};

/// What a datagram counts for besides its bytes, so that empty ones are limited too.
const OVERHEAD: usize = 64;

#[derive(Default)]
pub struct Inbox {
    /// A connected socket takes from no other.
    pub peer: Option<SocketAddr>,
    letters: VecDeque<Letter>,
    weight: usize,
}

pub struct Letter {
    pub source: SocketAddr,
    pub bytes: Vec<u8>,
    /// The payload follows a header of this length.
    pub header: usize,
}

impl Inbox {
    fn admits(&self, source: SocketAddr) -> bool {
        self.peer.is_none_or(|peer| key(peer) == key(source))
    }

    /// It is lost if there is no room, as with UDP.
    pub fn push(&mut self, letter: Letter, options: &Options) {
        if self.admits(letter.source) && self.weight < options.sizes.receive_bytes as usize {
            self.weight += letter.bytes.len() + OVERHEAD;
            self.letters.push_back(letter);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.letters.is_empty()
    }

    pub fn read(&mut self, pieces: Pieces, peeks: bool, family: Family) -> Option<Received> {
        let Letter { source, bytes, header } = self.letters.front_mut()?;
        let (weight, payload) = (bytes.len() + OVERHEAD, Span::of(&mut bytes[*header..]));
        let received = Received {
            bytes: pieces.scatter(0, payload),
            cut_from: Some(payload.len()).filter(|whole| *whole > pieces.len()),
            source: Some((family.present(*source), family)),
        };
        if !peeks {
            self.weight -= weight;
            self.letters.pop_front();
        }
        Some(received)
    }
}
