//! Accesses that are made only while a word in shared memory has a given value.
//!
//! Each is a restartable sequence, as in rseq(2): the check and the access. If the thread is preempted,
//! stopped or signalled between the two, the kernel does not let it go on, and it must check again. So
//! an owner that has changed the word need wait only for threads that are on a processor.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use crate::span::Span;

/// Where the C library keeps each thread's `struct rseq`, counted from the thread pointer.
static AREA: LazyLock<Option<isize>> = LazyLock::new(|| {
    // SAFETY: glibc has these two constants from 2.35 on, with these types. The size is zero if the
    // kernel, or valgrind, has refused the registration.
    unsafe {
        let size = libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_size".as_ptr()).cast::<u32>().as_ref()?;
        let offset = libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_offset".as_ptr()).cast::<isize>().as_ref()?;
        (*size > 0 && cfg!(target_arch = "x86_64")).then_some(*offset)
    }
});

/// Whether this process can use other processes' shared pages.
pub fn is_supported() -> bool {
    AREA.is_some()
}

/// Shows that sequences work here.
#[derive(Clone, Copy)]
pub struct Area(isize);

impl Area {
    pub fn find() -> Option<Self> {
        AREA.map(Self)
    }
}

#[derive(Clone, Copy)]
pub struct Condition<'a> {
    pub area: Area,
    pub word: &'a AtomicU64,
    pub value: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The word has another value.
    Stale,
    Interrupted,
}

#[derive(Clone, Copy)]
pub enum WordOperation {
    Add(u64),
    CompareSwap { compare: u64, swap: u64 },
    Swap(u64),
}

/// The last of the instructions must be the only one that cannot be repeated.
#[cfg(target_arch = "x86_64")]
macro_rules! sequence {
    ($condition:expr, [$($instruction:literal),+], $($operands:tt)*) => {{
        let Condition { area: Area(area), word, value } = $condition;
        let code: usize;
        std::arch::asm!(
            // A `struct rseq_cs`: version, flags, start, length, and where to go instead.
            ".pushsection .data.rel.ro.nonic_rseq, \"aw\"",
            ".balign 32",
            "2: .long 0, 0",
            ".quad 3f, 4f - 3f, 5f",
            ".popsection",
            "lea {code}, [rip + 2b]",
            "mov fs:[{area} + 8], {code}",
            "3: mov {code:e}, 1",
            "cmp [{word}], {value}",
            "jne 6f",
            $($instruction,)+
            "4: xor {code:e}, {code:e}",
            "jmp 6f",
            // The kernel wants glibc's signature here. The first bytes make one trapping instruction of it.
            ".byte 0x0f, 0xb9, 0x3d",
            ".long 0x53053053",
            "5: mov {code:e}, 2",
            // The kernel would fault on a descriptor in a library that has been unloaded.
            "6: mov qword ptr fs:[{area} + 8], 0",
            code = out(reg) code,
            area = in(reg) area,
            word = in(reg) word.as_ptr(),
            value = in(reg) value,
            $($operands)*
            options(nostack),
        );
        match code {
            0 => Outcome::Done,
            1 => Outcome::Stale,
            _ => Outcome::Interrupted,
        }
    }};
}

#[cfg(target_arch = "x86_64")]
impl Condition<'_> {
    /// Both spans have the same length, and are left with what has not been copied.
    #[inline(always)]
    pub fn copy(self, to: &mut Span, from: &mut Span) -> Outcome {
        let (target, source, mut left) = (to.address(), from.address(), to.len().min(from.len()));
        // SAFETY: both spans are mapped, and hold the bytes that are moved.
        let outcome = unsafe {
            match left {
                8 => sequence!(self, ["mov {code}, [{source}]", "mov [{target}], {code}"],
                    source = in(reg) source, target = in(reg) target,),
                4 => sequence!(self, ["mov {code:e}, [{source}]", "mov [{target}], {code:e}"],
                    source = in(reg) source, target = in(reg) target,),
                // An interrupted string instruction leaves its progress in these registers.
                _ => sequence!(self, ["rep movsb"],
                    inout("rcx") left, inout("rsi") source => _, inout("rdi") target => _,),
            }
        };
        let copied = to.len() - if outcome == Outcome::Done { 0 } else { left };
        (*to, *from) = (to.split(copied).1, from.split(copied).1);
        outcome
    }

    /// Also gives the value from before, if it is done.
    #[inline(always)]
    pub fn operate(self, target: &AtomicU64, operation: WordOperation) -> (Outcome, u64) {
        let target = target.as_ptr();
        let found;
        // SAFETY: each is one atomic instruction on an aligned word.
        let outcome = unsafe {
            match operation {
                WordOperation::Add(addend) => sequence!(self, ["lock xadd [{target}], {found}"],
                    target = in(reg) target, found = inout(reg) addend => found,),
                WordOperation::Swap(new) => sequence!(self, ["xchg [{target}], {found}"],
                    target = in(reg) target, found = inout(reg) new => found,),
                WordOperation::CompareSwap { compare, swap } => {
                    sequence!(self, ["lock cmpxchg [{target}], {swap}"],
                    target = in(reg) target, swap = in(reg) swap, inout("rax") compare => found,)
                }
            }
        };
        (outcome, found)
    }
}

/// No `Area` is ever found on other processors.
#[cfg(not(target_arch = "x86_64"))]
impl Condition<'_> {
    pub fn copy(self, _: &mut Span, _: &mut Span) -> Outcome {
        Outcome::Interrupted
    }

    pub fn operate(self, _: &AtomicU64, _: WordOperation) -> (Outcome, u64) {
        (Outcome::Interrupted, 0)
    }
}
