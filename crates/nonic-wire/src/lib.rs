//! nonic's byte formats. It does no I/O, keeps no state, and is not a stable interface.

#![forbid(unsafe_code)]
