//! The library's names and versions, against rdma-core's.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, Sym};
use object::{Endianness, elf};

use crate::support::{Expect, Sandbox};

const VENDOR_LIBRARIES: [&str; 3] = ["libmlx5.so.1", "libefa.so.1", "libmlx4.so.1"];

#[test]
fn every_default_version_is_exported_and_no_old_layout() {
    let sandbox = Sandbox::new();
    let ours = our_exports(&sandbox);
    for library in ["libibverbs.so.1", "librdmacm.so.1"] {
        let theirs = symbols(&system_library(&sandbox, library), true);
        assert!(theirs.len() > 60);
        for symbol in theirs {
            assert_eq!(ours.contains(&symbol.as_exported()), !symbol.hidden, "{symbol:?}");
        }
    }
}

#[test]
fn the_table_is_all_that_is_exported() {
    let table = include_str!("../../../nonic-capi/exports.txt");
    let words = table.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
    let functions = words.filter(|word| !word.starts_with(char::is_uppercase) && *word != "unversioned");
    let mut expected: BTreeSet<_> = functions.map(|name| (name.to_owned(), elf::STT_FUNC)).collect();
    expected.insert(("verbs_allow_disassociate_destroy".into(), elf::STT_OBJECT));
    let exports = our_exports(&Sandbox::new());
    assert_eq!(expected, exports.into_iter().map(|(name, _, kind)| (name, kind)).collect());
}

#[test]
fn all_that_vendor_libraries_import_is_there() {
    let sandbox = Sandbox::new();
    let ours = our_exports(&sandbox);
    for library in VENDOR_LIBRARIES {
        let mut imports = symbols(&system_library(&sandbox, library), false);
        imports.retain(|symbol| symbol.version.starts_with("IBVERBS"));
        assert!(!imports.is_empty());
        for symbol in imports {
            assert!(ours.contains(&symbol.as_exported()), "{library} needs {symbol:?}");
        }
    }
}

#[test]
fn nothing_is_imported_that_librspreload_takes_over() {
    // Releases after Debian's take these too.
    const LATER: &str = "accept4 dup epoll_create epoll_create1 epoll_ctl epoll_wait fcntl64 sendfile64";
    let sandbox = Sandbox::new();
    let taken = symbols(&crate::rsockets::librspreload(&sandbox), true);
    let taken: BTreeSet<_> = taken.iter().map(|symbol| &*symbol.name).chain(LATER.split(' ')).collect();
    let mut imports = symbols(&sandbox.library_folder().join("libnonic.so"), false);
    imports.retain(|symbol| taken.contains(&*symbol.name));
    assert!(taken.contains("close") && imports.is_empty(), "add these to entry/bypass.rs: {imports:?}");
}

#[test]
fn the_loader_binds_everything_to_one_copy() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile(include_str!("c/loading.c"));
    sandbox.run(program).args(VENDOR_LIBRARIES).succeeds();
}

#[test]
fn the_library_has_its_soname_and_stays_loaded() {
    let sandbox = Sandbox::new();
    let dynamic =
        sandbox.command("readelf").arg("-d").arg(sandbox.library_folder().join("libnonic.so")).succeeds();
    assert!(dynamic.contains("soname: [libibverbs.so.1]") && dynamic.contains("NODELETE"), "{dynamic}");
}

#[test]
fn names_with_no_function_fail_each_in_its_own_way() {
    let sandbox = Sandbox::new();
    sandbox.run(sandbox.compile(include_str!("c/unsupported.c"))).succeeds();
}

/// A name, its version and its ELF type.
type Export = (String, String, u8);

#[derive(Debug)]
struct Symbol {
    name: String,
    version: String,
    kind: u8,
    hidden: bool,
}

impl Symbol {
    /// The export of ours that stands for this symbol. Private names have no version there.
    fn as_exported(&self) -> Export {
        let version = if self.version.contains("PRIVATE") { "" } else { &self.version };
        (self.name.clone(), version.into(), self.kind)
    }
}

fn our_exports(sandbox: &Sandbox) -> BTreeSet<Export> {
    let symbols = symbols(&sandbox.library_folder().join("libnonic.so"), true);
    symbols.into_iter().map(|symbol| (symbol.name, symbol.version, symbol.kind)).collect()
}

fn system_library(sandbox: &Sandbox, name: &str) -> PathBuf {
    sandbox.command("cc").arg(format!("-print-file-name={name}")).printed_path()
}

/// The dynamic symbols that a library defines, or those that it leaves undefined.
fn symbols(library: &Path, defined: bool) -> Vec<Symbol> {
    let bytes = fs::read(library).unwrap_or_else(|error| panic!("{library:?}: {error}"));
    let file = ElfFile64::<Endianness>::parse(&*bytes).unwrap();
    let (endian, table) = (file.endian(), file.elf_dynamic_symbol_table());
    let versions = file.elf_section_table().versions(endian, &*bytes).unwrap().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    // GNU ld adds an absolute symbol for each version node.
    let wanted = table.enumerate().filter(|(_, symbol)| {
        symbol.is_undefined(endian) != defined && symbol.st_shndx(endian) != elf::SHN_ABS
    });
    let described = wanted.map(|(index, symbol)| {
        let version = versions.version_index(endian, index);
        Symbol {
            name: text(table.symbol_name(endian, symbol).unwrap()),
            version: versions.version(version).unwrap().map(|node| text(node.name())).unwrap_or_default(),
            kind: symbol.st_type(),
            hidden: version.is_hidden(),
        }
    });
    described.collect()
}
