//! The conformance suite: what the InfiniBand specification, the man pages and adapters have a
//! device do, checked on every link.
//!
//! A case is a function of a [`harness::Testbed`], and is named for the rule that it checks. It
//! learns its peers' addresses from their ports, so a new link needs only a row in the table below.
//! No case asserts that anything is fast.

/// Makes a test of each case on each link, named `topic::link::case`.
///
/// The cases after `not_on_iwarp:` are about something that iWARP does not have. What it does instead
/// is in `iwarp::differences`.
macro_rules! on_every_link {
    ($($case:ident),* $(,)? $(; not_on_iwarp: $($other:ident),* $(,)?)?) => {
        on_every_link!(@row [$($case)*] iwarp crate::harness::iwarp_between_hosts);
        on_every_link!(@table [$($case)* $($($other)*)?]
            ib => |settings| settings.link = Link::InfiniBand,
            roce => |settings| settings.link = Link::Roce,
            zero_copy => |settings| settings.zero_copy = Switch(true),
            two_copy => |settings| settings.two_copy = Switch(true),
            packets => |settings| settings.capture = CaptureName::new("/dev/null"),
            wire => |settings| (settings.link, settings.net) = (Link::Roce, crate::harness::new_host()),
        );
    };
    (@table $cases:tt $($link:ident => $configure:expr,)*) => {
        $(on_every_link!(@row $cases $link $configure);)*
    };
    (@row [$($case:ident)*] $link:ident $configure:expr) => {
        mod $link {
            #[allow(unused_imports, reason = "some rows need no setting by name")]
            use nonic::settings::*;
            $(#[test]
            fn $case() {
                super::$case(&crate::harness::Testbed::new($configure));
            })*
        }
    };
}

/// For a topic that iWARP does not have.
macro_rules! on_every_link_but_iwarp {
    ($($case:ident),* $(,)?) => {
        on_every_link!(; not_on_iwarp: $($case),*);
    };
}

/// For cases that set faults of their own.
macro_rules! on_each_medium {
    ($($case:ident),* $(,)?) => {
        on_every_link!(@table [$($case)*]
            ib => |settings| settings.link = Link::InfiniBand,
            roce => |settings| (settings.link, settings.zero_copy) = (Link::Roce, Switch(true)),
            wire => |settings| (settings.link, settings.net) = (Link::Roce, crate::harness::new_host()),
        );
    };
}

/// For cases in which every member is on one host.
macro_rules! on_one_host {
    ($($case:ident),* $(,)?) => {
        on_every_link!(@table [$($case)*]
            host_ib => |settings| settings.link = Link::InfiniBand,
            host_roce => |settings| settings.link = Link::Roce,
        );
    };
}

/// For cases about LIDs and subnet managers.
macro_rules! on_infiniband {
    ($($case:ident),* $(,)?) => {
        on_every_link!(@row [$($case)*] ib_only |settings| settings.link = Link::InfiniBand);
    };
}

mod harness;

mod atomic_writes;
mod cm_addressing;
mod cm_handshake;
mod cm_multicast;
mod cm_outages;
mod cm_partitions;
mod cm_rules;
mod cm_teardown;
mod counters;
mod cqs;
mod datagrams;
mod device_memory;
mod domains;
mod errors;
mod fast_regions;
mod faults_of_packets;
mod faults_of_verbs;
mod iwarp;
mod lids;
mod limits;
mod lookups;
mod multicast;
mod null_region;
mod on_demand;
mod on_the_wire;
mod ordering;
mod outages;
mod partitions;
mod posting;
mod progress;
mod reconnection;
mod regions;
mod removal;
mod retries;
mod revocation;
mod srqs;
mod states;
mod subscriptions;
mod timing;
mod topology;
mod transfers;
mod unreliable;
mod windows;
mod xrc;
