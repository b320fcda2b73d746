//! Protection against `fork`. nonic pins no pages, so there is nothing to protect.

use std::ffi::c_void;

use crate::abi::IBV_FORK_UNNEEDED;

export!(
    fn ibv_fork_init() -> ErrnoValue<()> {
        Ok(())
    }

    fn ibv_is_fork_initialized() -> Zero<u32> {
        Ok(IBV_FORK_UNNEEDED)
    }

    fn ibv_dontfork_range(_start: *mut c_void, _length: usize) -> MinusOne<()> {
        Ok(())
    }

    fn ibv_dofork_range(_start: *mut c_void, _length: usize) -> MinusOne<()> {
        Ok(())
    }
);
