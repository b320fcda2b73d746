//! The functions that need no device answer as the system's own libraries do.

use std::fs;

use crate::support::{Expect, Sandbox};

#[test]
fn answers_match_the_system_libraries() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile(include_str!("c/helpers.c"));
    for (name, text) in [("line", "abc\n"), ("bare", "abc"), ("fits", "1234567\n"), ("long", "12345678")] {
        fs::write(sandbox.path(name), text).unwrap();
    }
    for root in [None, Some(("SYSFS_PATH", "/some/where//"))] {
        let expected = sandbox.command(&program).envs(root).succeeds();
        assert!(expected.contains("RNR retry counter exceeded"));
        assert_eq!(sandbox.run(&program).envs(root).succeeds(), expected);
    }
}
