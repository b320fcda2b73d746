//! nonic-capi
