//! Fault specifications as people type them, and the decisions that follow from one.

use std::time::{Duration, Instant};

use nonic_proto::fault::{Fate, Faults, Flow, Hazards, Script};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn faults(text: &str) -> Faults {
    text.parse().unwrap_or_else(|error| panic!("{text:?}: {error:?}"))
}

#[test]
fn a_specification_is_read_as_people_type_it() {
    for (typed, meant) in [
        ("drop=2%,reorder=2%,duplicate=2%,seed=3", "drop=2%,reorder=2%,duplicate=2%,seed=3"),
        (" DROP = 2 % ; Delay : 5 MS ,", "drop=2%,delay=5ms"),
        ("drop=0.02 dup=.5% corrupt=1e-3", "drop=2%,duplicate=0.5%,corrupt=0.1%"),
        ("loss 2% latency 1.5ms\r\nseed 0x10\r\n", "drop=2%,delay=1500us,seed=16"),
        ("drop=2\u{a0}%,\tdelay=200 µs", "drop=2%,delay=200us"),
        ("\"drop=2%, delay=1-5ms\"", "drop=2%,delay=1ms..5ms"),
        ("drop=100%,delay=500us..1s", "drop=100%,delay=500us..1s"),
        ("drop=0,delay=0,partition=off", "off"),
        ("None", "off"),
        ("partition", "partition"),
        ("partition=[FD00::1] rnr", "partition=fd00::1,rnr"),
        ("fail=write", "fail=write:retry_exc_err"),
        ("fail = IBV_WR_RDMA_WRITE : IBV_WC_REM_ACCESS_ERR @ 3", "fail=write:rem_access_err@3"),
        ("fail=send:12@2+, fail=recv@1%", "fail=send:retry_exc_err@2+,fail=recv:loc_prot_err@1%"),
        (
            "fail=reg_mr@2-4,fail=rdma_connect:econnrefused",
            "fail=ibv_reg_mr:ENOMEM@2..4,fail=rdma_connect:ECONNREFUSED",
        ),
        (
            "rnr=10%,fatal=QP@100,connect=reject,connect=Timeout@2",
            "rnr=10%,fatal=qp@100,connect=reject:28,connect=timeout@2",
        ),
    ] {
        assert_eq!(faults(typed).to_string(), meant, "{typed:?}");
        assert_eq!(faults(typed), faults(meant));
    }
}

#[test]
fn a_mistake_is_refused_with_the_nearest_that_is_valid() {
    for (typed, culprit, advice) in [
        ("dorp=2%", "dorp", "the nearest is drop"),
        ("drop=2%,reoder=1%", "reoder", "the nearest is reorder"),
        ("drop=150%", "150%", "the nearest is 100%"),
        ("drop=-1%", "-1%", "the nearest is 0%"),
        ("drop=2", "2", "the nearest is 2%"),
        ("drop=1", "1", "write 1% or 100%"),
        ("drop=nan", "nan", "write it as 2% or 0.02"),
        ("drop=0,5%", "5%", "write 0.5 with a point"),
        ("drop=1 0%", "1 0%", "take the space out"),
        ("drop", "drop", "as in drop=2%"),
        ("drop=1%,drop=2%", "drop=2%", "give it once"),
        ("delay=5", "5", "as in 5ms"),
        ("delay=2h", "2h", "the nearest is 60s"),
        ("delay=-5ms", "-5ms", "the nearest is 0ms"),
        ("delay=5ms..1ms", "5ms..1ms", "the nearest is 1ms..5ms"),
        ("seed=-1", "-1", "whole number"),
        ("partition=server", "server", "the IP address"),
        ("fail=wirte", "wirte", "the nearest is write"),
        ("fail=ibv_reg_m", "ibv_reg_m", "the nearest is ibv_reg_mr"),
        ("fail=write:rem_acess", "rem_acess", "the nearest is rem_access_err"),
        ("fail=write:0", "0", "the nearest is 1, loc_len_err"),
        ("fail=ibv_reg_mr:enomen", "enomen", "the nearest is ENOMEM"),
        ("fail=send@0", "0", "the nearest is 1"),
        ("fatal=pq", "pq", "qp"),
        ("connect=rejct", "rejct", "the nearest is reject"),
        (&"rnr,".repeat(33), "rnr", "no more fit"),
        (&"x".repeat(5000), &"x".repeat(5000), "at most 4096 bytes"),
    ] {
        let error = typed.parse::<Faults>().expect_err(typed);
        assert!(error.text == culprit && error.expected.contains(advice), "{typed:?}: {error:?}");
    }
}

#[test]
fn only_what_is_left_to_chance_needs_a_seed() {
    for text in ["drop=2%", "corrupt=100%", "delay=1..2ms", "fail=send@1%"] {
        assert!(faults(text).lacks_seed() && !faults(&format!("{text},seed=0")).lacks_seed(), "{text}");
    }
    assert!(!faults("drop=100%,delay=1ms,partition,fail=send@3").lacks_seed());
}

/// Each of `flows` sends a packet in turn. This gives the fates of the first one's.
fn fates(text: &str, flows: u64) -> Vec<(u32, Fate)> {
    let (mut hazards, now) = (Hazards::default(), Instant::now());
    hazards.adopt(faults(text), now);
    for nth in 0..20_000 {
        (0..flows).for_each(|flow| hazards.handle((flow, nth), Flow(flow), None, now));
    }
    let released = std::iter::from_fn(|| hazards.poll(now + Duration::from_secs(1)));
    released.filter(|((flow, _), _)| *flow == 0).map(|((_, nth), fate)| (nth, fate)).collect()
}

#[test]
fn each_fault_comes_at_its_rate_whatever_other_flows_do() {
    let text = "drop=2%,reorder=5%,duplicate=10%,seed=3";
    let alone = fates(text, 1);
    for (fate, expected) in [(Fate::Dropped, 400), (Fate::Reordered, 933), (Fate::Duplicate, 1960)] {
        let count = alone.iter().filter(|(_, met)| *met == fate).count();
        assert!(count.abs_diff(expected) < expected / 6, "{count} of {fate:?}");
    }
    assert_eq!(alone.iter().filter(|(_, fate)| *fate != Fate::Duplicate).count(), 20_000);
    assert_eq!(alone, fates(text, 2));
    assert_ne!(alone, fates(&text.replace("seed=3", "seed=4"), 1));
}

#[test]
fn a_delay_that_varies_stays_in_its_range_and_keeps_the_order() {
    let (mut hazards, began) = (Hazards::default(), Instant::now());
    hazards.adopt(faults("delay=1..5ms,seed=1"), began);
    (0..100).for_each(|nth| hazards.handle(nth, Flow(0), None, began));
    for nth in 0..100 {
        let due = hazards.poll_timeout().unwrap();
        assert!((1000..=5000).contains(&(due - began).as_micros()));
        assert_eq!((hazards.poll(began), hazards.poll(due)), (None, Some((nth, Fate::Unharmed))));
    }
}

#[test]
fn a_rule_acts_on_the_occasions_that_it_names() {
    let acts = |when: &str| {
        let mut script = Script::new(&faults(&format!("fail=send@{when}")));
        (1..=6).filter(|_| script.meet(Some).is_some()).collect::<Vec<_>>()
    };
    assert_eq!(
        [acts("3"), acts("5+"), acts("2..4"), acts("0%")],
        [vec![3], vec![5, 6], vec![2, 3, 4], vec![]]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_is_accepted_is_printed_so_that_it_reads_the_same(
        text in "((drop|delay|rnr|fail=send@|fail=reg_mr:|fatal=cq|seed|partition|connect=reject:)[= ]?[-0-9.e+]{0,5}(%|ms|µs|s|é)?[, ]){1,2}"
    ) {
        if let Ok(read) = text.parse::<Faults>() {
            prop_assert_eq!(faults(&read.to_string()), read);
        }
    }
}
