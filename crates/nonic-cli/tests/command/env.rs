use std::fs;

use crate::support::{Expect, NONIC, Sandbox};

const AWKWARD: &str = r#"it's "$(a)" `b` \ *"#;

#[test]
fn a_shell_gets_what_run_sets() {
    let sandbox = Sandbox::new();
    let show = "printenv NONIC_FABRIC NONIC_LINK NONIC_AGENT LD_LIBRARY_PATH LD_PRELOAD DAT_OVERRIDE";
    let [evaluated, run] =
        [r#"eval "$("$0" env --fabric "$1")";"#, r#""$0" run --fabric "$1" --"#].map(|start| {
            let mut shell = sandbox.shell(&format!("{start} {show}"));
            shell.arg(AWKWARD).env("NONIC_LINK", "roce").env("LD_LIBRARY_PATH", "/two\nlines");
            shell.env("XDG_CACHE_HOME", sandbox.path("a b'c")).succeeds()
        });
    assert!(evaluated.starts_with(&format!("{AWKWARD}\nroce\n")), "{evaluated}");
    assert_eq!(evaluated, run);
}

#[test]
fn a_dockerfile_gets_the_chosen_settings_and_keeps_its_own_search_path() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.nonic(&["env", "--format", "docker", "--fabric", AWKWARD]);
    command.env("NONIC_LINK", " ").env("NONIC_TWO_COPY", "on").env("LD_LIBRARY_PATH", "/not/the/images");
    let (agent, folder) = (fs::canonicalize(NONIC).unwrap(), sandbox.library_folder());
    let expected = [
        r#"ENV NONIC_FABRIC="it's \"\$(a)\" `b` \\ *""#,
        r#"ENV NONIC_TWO_COPY="1""#,
        &format!(r#"ENV NONIC_AGENT="{}""#, agent.display()),
        &format!(r#"ENV LD_LIBRARY_PATH="{}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}""#, folder.display()),
        &format!(r#"ENV LD_PRELOAD="${{LD_PRELOAD:+$LD_PRELOAD:}}{}/libnonic-paths.so""#, folder.display()),
        &format!(r#"ENV DAT_OVERRIDE="${{DAT_OVERRIDE:-{}/nonic0.nonic-dat.conf}}""#, folder.display()),
    ];
    assert_eq!(command.succeeds().lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_path_cannot_add_a_line_to_a_dockerfile() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.nonic(&["env", "--format", "docker"]);
    let line = command.env("XDG_CACHE_HOME", sandbox.path("a\nRUN b")).fails_with(125);
    assert!(line.starts_with("cannot write LD_LIBRARY_PATH"), "{line}");
}

#[test]
fn output_that_is_lost_is_a_failure() {
    let line = Sandbox::new().shell(r#""$0" env >/dev/full"#).fails_with(125);
    assert!(line.starts_with("cannot write the output"), "{line}");
}

#[test]
fn an_address_is_taken_as_people_write_it() {
    let sandbox = Sandbox::new();
    for (typed, meant) in [
        (" 10.0.0.5 ", "10.0.0.5"),
        ("10.0.0.5/24", "10.0.0.5"),
        ("::FFFF:10.0.0.5", "10.0.0.5"),
        ("[FD00::0:1]", "fd00::1"),
        ("enP1s0.7", "enP1s0.7"),
        ("None", "off"),
    ] {
        let script = format!(r#"eval "$("$0" env --net '{typed}')" && echo "$NONIC_NET""#);
        assert_eq!(sandbox.shell(&script).succeeds(), format!("{meant}\n"));
    }
}
