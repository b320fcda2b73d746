//! nonic-proto
