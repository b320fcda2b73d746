//! What an executable or a shared object says of itself.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::read::elf::{Dyn, ElfFile64, FileHeader, ProgramHeader};
use object::{Endianness, Object, ObjectSymbol, elf};

/// Whatever defines one of these is a libibverbs or a librdmacm.
const LANDMARKS: [&str; 2] = ["ibv_get_device_list", "rdma_create_event_channel"];
/// libibverbs begins its warnings with this, which outlasts stripping.
const SIGNATURE: &[u8] = b"libibverbs: Warning: ";

pub struct Elf {
    pub machine: u16,
    pub is_static: bool,
    pub defines_verbs: bool,
    pub has_verbs_text: bool,
    /// The folders that the loader searches before `LD_LIBRARY_PATH`.
    pub rpath: Vec<PathBuf>,
}

impl Elf {
    /// None unless it is a 64-bit ELF file. `origin` is its folder.
    pub fn parse(bytes: &[u8], origin: &Path) -> Option<Self> {
        let file = ElfFile64::<Endianness>::parse(bytes).ok()?;
        let (endian, sections) = (file.endian(), file.elf_section_table());
        let (entries, names) =
            sections.dynamic(endian, bytes).ok()?.unwrap_or((&[], object::SectionIndex(0)));
        let names = sections.strings(endian, bytes, names).ok()?;
        let tagged = |tag| entries.iter().filter(move |entry| entry.tag32(endian) == Some(tag));
        // A RUNPATH takes the place of an RPATH, and is searched after `LD_LIBRARY_PATH`.
        let rpath = tagged(elf::DT_RPATH)
            .filter(|_| tagged(elf::DT_RUNPATH).next().is_none())
            .filter_map(|entry| entry.string(endian, names).ok())
            .flat_map(|list| std::env::split_paths(OsStr::from_bytes(list)))
            .map(|folder| expand(folder, origin));
        let has_loader =
            file.elf_program_headers().iter().any(|header| header.p_type(endian) == elf::PT_INTERP);
        let mut symbols = file.symbols().chain(file.dynamic_symbols());
        Some(Self {
            machine: file.elf_header().e_machine(endian),
            is_static: !has_loader && tagged(elf::DT_NEEDED).next().is_none(),
            defines_verbs: symbols.any(|symbol| {
                symbol.is_definition()
                    && symbol
                        .name()
                        .is_ok_and(|name| LANDMARKS.contains(&name.split('@').next().unwrap_or(name)))
            }),
            has_verbs_text: memchr::memmem::find(bytes, SIGNATURE).is_some(),
            rpath: rpath.collect(),
        })
    }
}

fn expand(folder: PathBuf, origin: &Path) -> PathBuf {
    let rest = ["$ORIGIN", "${ORIGIN}"].iter().find_map(|variable| folder.strip_prefix(variable).ok());
    rest.map_or_else(|| folder.clone(), |rest| origin.join(rest))
}
