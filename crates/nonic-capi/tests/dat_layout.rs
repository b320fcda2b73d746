//! Has the C compiler check every type and constant of the uDAPL provider against the DAT headers.

#![allow(unexpected_cfgs, reason = "inventory names systems that Rust does not know")]

#[macro_use]
#[path = "../src/abi"]
mod abi {
    #[macro_use]
    pub mod define;
}

#[path = "../src/dat/abi/mod.rs"]
#[allow(dead_code, unused_imports, reason = "this test reads the record of the types, and names none")]
mod dat;

use std::io::Write;
use std::process::{Command, Stdio};

use abi::define::record::{Constant, Type};

const INCLUDES: &str = "
#include <stdint.h>
#include <netinet/in.h>
#include <dat2/udat.h>
#include <dat2/dat_registry.h>
#include <dat2/dat_ib_extensions.h>
";

#[test]
fn types_are_laid_out_as_in_the_headers() {
    assert_in_c(inventory::iter::<Type>().flat_map(layout_claims));
}

#[test]
fn constants_have_the_values_in_the_headers() {
    assert_in_c(
        inventory::iter::<Constant>()
            .map(|Constant { name, value }| format!("(long long)({name}) == {value}LL")),
    );
}

fn layout_claims(declared: &Type) -> Vec<String> {
    let c_type = match declared.member_path {
        [parent, member] => format!("__typeof__(((struct {parent} *)0)->{member})"),
        _ => format!("{} {}", declared.keyword, declared.name),
    };
    let mut claims = vec![
        format!("sizeof({c_type}) == {}", declared.size),
        format!("_Alignof({c_type}) == {}", declared.align),
    ];
    for (name, offset, size) in declared.fields {
        let name = name.trim_start_matches("r#");
        claims.push(format!("offsetof({c_type}, {name}) == {offset}"));
        claims.push(format!("sizeof((({c_type} *)0)->{name}) == {size}"));
    }
    claims
}

fn assert_in_c(claims: impl Iterator<Item = String>) {
    let source: String = claims.map(|claim| format!("_Static_assert({claim}, {claim:?});\n")).collect();
    assert!(!source.is_empty(), "nothing was recorded");
    let mut command = Command::new("cc");
    let mut compiler = command.args(["-fsyntax-only", "-x", "c", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    write!(compiler.stdin.take().unwrap(), "{INCLUDES}{source}").unwrap();
    assert!(compiler.wait().unwrap().success(), "the C compiler disagrees: see its messages");
}
