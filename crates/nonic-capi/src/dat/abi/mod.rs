//! The C types and constants of DAT 2.0, under their C names. C enums are plain integers.

#![allow(non_camel_case_types)]

mod attributes;
mod codes;
mod events;
mod parameters;
mod table;

pub use self::{attributes::*, codes::*, events::*, parameters::*, table::*};

use std::ffi::{c_char, c_int, c_void};

use libc::sockaddr;

/// A `DAT_HANDLE` of any kind, which need not name anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(pub usize);

pub const NULL_HANDLE: Handle = Handle(0);

c_constants! {
    usize { DAT_EVD_ASYNC_EXISTS = 1, DAT_EVD_OUT_OF_SCOPE = 2, DAT_NAME_MAX_LENGTH = 256 }
    u32 {
        DAT_TIMEOUT_INFINITE = !0,
        DAT_CLOSE_ABRUPT_FLAG = 0, DAT_CLOSE_GRACEFUL_FLAG = 1,

        DAT_HANDLE_TYPE_CR = 0, DAT_HANDLE_TYPE_EP = 1, DAT_HANDLE_TYPE_EVD = 2, DAT_HANDLE_TYPE_IA = 3,
        DAT_HANDLE_TYPE_LMR = 4, DAT_HANDLE_TYPE_PSP = 5, DAT_HANDLE_TYPE_PZ = 6, DAT_HANDLE_TYPE_RMR = 7,
        DAT_HANDLE_TYPE_RSP = 8, DAT_HANDLE_TYPE_CNO = 9, DAT_HANDLE_TYPE_SRQ = 10,
    }
    c_int { DAT_WATERMARK_INFINITE = -1, DAT_VALUE_UNKNOWN = -2 }
}
