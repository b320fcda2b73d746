//! What a program can set on a socket, and the defaults that an administrator can.

use std::time::Duration;

use nonic_os::standard_streams;
use nonic_proto::rsocket::SPARE_RECEIVES;
use nonic_wire::rsocket::round_map_slots;

use crate::limits;

/// Each file there has one number, as for rdma-core.
const DEFAULTS_FOLDER: &str = "/etc/rdma/rsocket";

const LEAST_BYTES: u32 = 4 << 10;
const MOST_BYTES: u32 = 256 << 20;
const LEAST_DEPTH: u32 = 16;

/// An accepted socket starts with its listener's, but for the flags.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub sizes: Sizes,
    /// Those of `F_SETFL`, of which only `O_NONBLOCK` has an effect.
    pub status_flags: i32,
    pub descriptor_flags: i32,
    pub reuse_address: bool,
    pub only_ipv6: bool,
    pub traffic_class: u8,
    pub keepalive: bool,
    pub keepalive_period: Duration,
    /// How long a close waits for the peer to have everything, if the program has said.
    pub linger: Option<Duration>,
    pub read_timeout: Option<Duration>,
    pub write_timeout: Option<Duration>,
    /// How long a call polls before it sleeps.
    pub spin: Duration,
    // These are kept only to be read back.
    pub no_delay: bool,
    pub urgent_inline: bool,
    pub keepalive_count: i32,
    pub keepalive_interval: i32,
}

/// They are fixed once a socket has queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub receive_bytes: u32,
    pub send_bytes: u32,
    pub receives: u32,
    pub sends: u32,
    /// Short data costs the same either way, so this is kept only to be read back.
    pub inline_bytes: u32,
    /// How many mappings the peer may make.
    pub map_slots: u32,
}

impl Options {
    pub(super) fn of_this_host() -> Self {
        standard_streams::avoid(Self::read_files)
    }

    fn read_files() -> Self {
        let number = |path: &str, usual: u32| {
            std::fs::read_to_string(path).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(usual)
        };
        let configured = |name, usual| number(&format!("{DEFAULTS_FOLDER}/{name}"), usual);
        let sizes = Sizes {
            receive_bytes: configured("mem_default", 128 << 10),
            send_bytes: configured("wmem_default", 128 << 10),
            receives: configured("rqsize_default", 384),
            sends: configured("sqsize_default", 384),
            inline_bytes: configured("inline_default", 64),
            map_slots: configured("iomap_size", 0),
        };
        Self {
            sizes: sizes.granted(),
            status_flags: 0,
            descriptor_flags: 0,
            reuse_address: false,
            only_ipv6: number("/proc/sys/net/ipv6/bindv6only", 0) != 0,
            traffic_class: 0,
            keepalive: false,
            keepalive_period: Duration::from_secs(
                number("/proc/sys/net/ipv4/tcp_keepalive_time", 7200).max(1).into(),
            ),
            linger: None,
            read_timeout: None,
            write_timeout: None,
            spin: Duration::from_micros(configured("polling_time", 100).into()),
            no_delay: false,
            urgent_inline: false,
            keepalive_count: 1,
            keepalive_interval: 1,
        }
    }

    pub(super) fn is_blocking(&self) -> bool {
        self.status_flags & libc::O_NONBLOCK == 0
    }
}

impl Sizes {
    /// The nearest that can be had.
    pub(super) fn granted(self) -> Self {
        let bytes = |wanted: u32| wanted.clamp(LEAST_BYTES, MOST_BYTES).next_multiple_of(2);
        Self {
            receive_bytes: bytes(self.receive_bytes),
            send_bytes: bytes(self.send_bytes),
            receives: self.receives.clamp(LEAST_DEPTH, limits::QUEUE_DEPTH - SPARE_RECEIVES),
            // On iWARP each takes two requests.
            sends: self.sends.clamp(LEAST_DEPTH, limits::QUEUE_DEPTH / 2),
            inline_bytes: self.inline_bytes.min(limits::INLINE_BYTES),
            map_slots: round_map_slots(self.map_slots).into(),
        }
    }
}
