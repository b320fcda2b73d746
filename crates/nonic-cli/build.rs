//! Builds the shared object that the command embeds, since `cargo install` installs only executables.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    let this_crate = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
    let crates = this_crate.parent().expect("the crate is in a workspace");

    // Clippy links nothing, and cargo keeps its build-script results apart from a real build's.
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    let library = if env::var_os("CLIPPY_ARGS").is_some() {
        Vec::new()
    } else {
        watch_sources(crates, &this_crate);
        build_library(crates, &out_dir)
    };

    let mut hasher = DefaultHasher::new();
    hasher.write(&library);
    println!("cargo::rustc-env=LIBRARY_DIGEST={:016x}", hasher.finish());
    fs::write(out_dir.join("library.so"), library).expect("OUT_DIR is writable");
}

fn watch_sources(crates: &Path, this_crate: &Path) {
    let others = entries(crates).filter(|path| path.is_dir() && path != this_crate);
    let sources = others
        .flat_map(|other| entries(&other))
        .filter(|path| !["tests", "benches", "examples"].iter().any(|unused| path.ends_with(unused)));
    for path in sources.chain(["Cargo.toml", "Cargo.lock"].map(|file| crates.with_file_name(file))) {
        println!("cargo::rerun-if-changed={}", path.display());
    }
}

fn build_library(crates: &Path, out_dir: &Path) -> Vec<u8> {
    // Cargo tells a build script its profile only by the name of the folder above `build`.
    let build_dir = out_dir.ancestors().find(|folder| folder.ends_with("build"));
    let profile_dir = build_dir.and_then(Path::parent).expect("OUT_DIR is under PROFILE/build");
    let profile_folder = profile_dir.file_name().expect("the profile's folder has a name");
    let profile = if profile_folder == "debug" { "dev".as_ref() } else { profile_folder };

    // The outer cargo has locked its own target folder. This one is shared by `check`, `build` and
    // every choice of features, which each have an OUT_DIR of their own.
    let target_dir = profile_dir.join("embedded");
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .current_dir(crates.join("nonic-capi"))
        .args(["build", "--locked", "--lib", "--target", &target, "--profile"])
        .arg(profile)
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .status()
        .expect("cargo runs");
    assert!(status.success(), "nonic-capi did not build");
    fs::read(target_dir.join(target).join(profile_folder).join("libnonic_capi.so")).expect("cargo built it")
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).expect("the sources are readable").flatten().map(|entry| entry.path())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}
