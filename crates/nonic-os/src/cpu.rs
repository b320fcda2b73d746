//! Single instructions that the data path cannot afford a library call for.

/// Never zero, and no two live threads have the same.
#[inline(always)]
pub fn this_thread() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI keeps the thread pointer at the start of the segment, and it never changes.
    unsafe {
        let thread;
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(nostack, nomem, pure, preserves_flags));
        thread
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the call has no precondition.
    unsafe {
        libc::pthread_self()
    }
}

/// Begins to take the cache line at `address` away from other cores.
#[inline(always)]
pub fn prepare_to_write(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing that a program can see.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
