//! The real engines, over a link that drops, delays, reorders and duplicates, in virtual time.
//!
//! `SEEDS=0..100000 cargo test --release -p nonic-proto --test simulator` runs many seeds, and
//! `SEEDS=7..8` repeats the one that a failure names.

mod host;
mod model;
mod network;
mod scenario;

use std::ops::Range;
use std::panic::catch_unwind;

use host::Bug;
use scenario::Scenario;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return 0..600 };
    let (first, end) = text.split_once("..").expect("SEEDS is a range such as 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn each_message_arrives_once_in_order_and_whole_or_has_a_proper_error() {
    let mut endings = std::collections::BTreeMap::new();
    for seed in seeds() {
        match catch_unwind(|| Scenario::new(seed, None).run()) {
            Ok(Ok(ending)) => *endings.entry(ending).or_insert(0) += 1,
            Ok(Err(fault)) => panic!("seed {seed}: {fault}"),
            Err(_) => panic!("seed {seed}: an engine panicked"),
        }
    }
    println!("{endings:#?}");
    if seeds().count() >= 600 {
        assert_eq!(endings.len(), 6, "some way of ending was never reached: {endings:?}");
    }
}

#[test]
fn planted_bugs_are_caught() {
    for (bug, symptom) in [
        (Bug::RunsDuplicateAtomic, "memory differs"),
        (Bug::AcknowledgesAcrossGap, "succeeded and never ran"),
        (Bug::IgnoresDuplicates, "gave up"),
    ] {
        let mut faults = (0..600).filter_map(|seed| Scenario::new(seed, Some(bug)).run().err());
        assert!(faults.any(|fault| fault.contains(symptom)), "{bug:?} went unnoticed");
    }
}
