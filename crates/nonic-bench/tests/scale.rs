//! The rows of the scale table that are not about time.

use std::collections::HashMap;

fn probe(arguments: &str) -> HashMap<String, f64> {
    let words = ["probe"].into_iter().chain(arguments.split(' '));
    let output = duct::cmd(env!("CARGO_BIN_EXE_nonic-bench"), words).read().unwrap();
    let readings = output.lines().map(|line| line.split_once(' ').unwrap());
    readings.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
}

#[test]
fn an_idle_connected_qp_has_no_descriptor_or_mapping_and_stays_under_16_kib() {
    let [few, many] = ["connections 100", "connections 2100"].map(probe);
    let more_qps = 2.0 * 2000.0;
    let added = |readings: &HashMap<_, f64>| readings["KiB-after"] - readings["KiB-before"];
    let each = (added(&many) - added(&few)) / more_qps;
    assert!((0.5..16.0).contains(&each), "a QP takes {each} KiB");
    assert_eq!(many["added-descriptors"], few["added-descriptors"]);
    // The allocator gives each large table a mapping.
    assert!(many["added-mappings"] - few["added-mappings"] < 40.0, "{many:?} against {few:?}");
}

#[test]
fn registering_16_gib_touches_no_page() {
    assert_eq!(probe("registration 16384")["pages-touched"], 0.0);
}

#[test]
fn sixty_four_processes_on_two_cores_all_hear_each_other() {
    assert_eq!(probe("all-to-all 64")["messages"], 64.0 * 63.0 * 32.0);
}
