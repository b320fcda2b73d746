//! Builds the shared objects that the command embeds, since `cargo install` installs only executables.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Every process loads the preload, so it is built without Rust's runtime, whatever the profile.
const PRELOAD_FLAGS: [&str; 5] = [
    "--config=profile.release.panic='abort'",
    "--",
    // `pthread_cancel` unwinds through it.
    "-Cforce-unwind-tables=yes",
    "-Clink-arg=-Wl,-z,defs",
    "-Clink-arg=-Wl,-Bsymbolic",
];

fn main() {
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    let this_crate = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
    let crates = this_crate.parent().expect("the crate is in a workspace");

    // Clippy links nothing, and cargo keeps its build-script results apart from a real build's.
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    let objects = if env::var_os("CLIPPY_ARGS").is_some() {
        Default::default()
    } else {
        watch_sources(crates, &this_crate);
        build_objects(crates, &out_dir)
    };

    let mut hasher = DefaultHasher::new();
    objects.hash(&mut hasher);
    println!("cargo::rustc-env=LIBRARY_DIGEST={:016x}", hasher.finish());
    for (name, bytes) in ["library.so", "preload.so"].iter().zip(objects) {
        fs::write(out_dir.join(name), bytes).expect("OUT_DIR is writable");
    }
}

fn watch_sources(crates: &Path, this_crate: &Path) {
    let others =
        entries(crates).filter(|path| path.is_dir() && path != this_crate && !path.ends_with("nonic-bench"));
    let sources = others
        .flat_map(|other| entries(&other))
        .filter(|path| !["tests", "benches", "examples"].iter().any(|unused| path.ends_with(unused)));
    for path in sources.chain(["Cargo.toml", "Cargo.lock"].map(|file| crates.with_file_name(file))) {
        println!("cargo::rerun-if-changed={}", path.display());
    }
}

fn build_objects(crates: &Path, out_dir: &Path) -> [Vec<u8>; 2] {
    // Cargo tells a build script its profile only by the name of the folder above `build`.
    let build_dir = out_dir.ancestors().find(|folder| folder.ends_with("build"));
    let profile_dir = build_dir.and_then(Path::parent).expect("OUT_DIR is under PROFILE/build");
    let profile_folder = profile_dir.file_name().expect("the profile's folder has a name");

    // The outer cargo has locked its own target folder. This one is shared by `check`, `build` and
    // every choice of features, which each have an OUT_DIR of their own.
    let target_dir = profile_dir.join("embedded");
    [
        build(crates, "nonic-capi", &target_dir, profile_folder, &[]),
        build(crates, "nonic-paths", &target_dir, "release".as_ref(), &PRELOAD_FLAGS),
    ]
}

fn build(crates: &Path, name: &str, target_dir: &Path, profile_folder: &OsStr, flags: &[&str]) -> Vec<u8> {
    let profile = if profile_folder == "debug" { "dev".as_ref() } else { profile_folder };
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .current_dir(crates.join(name))
        .args(["rustc", "--locked", "--lib", "--target", &target, "--profile"])
        .arg(profile)
        .args(flags)
        .env("CARGO_TARGET_DIR", target_dir)
        .env("CARGO_BUILD_BUILD_DIR", target_dir)
        .status()
        .expect("cargo runs");
    assert!(status.success(), "{name} did not build");
    let file = format!("lib{}.so", name.replace('-', "_"));
    fs::read(target_dir.join(target).join(profile_folder).join(file)).expect("cargo built it")
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).expect("the sources are readable").flatten().map(|entry| entry.path())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}
