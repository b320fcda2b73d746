//! nonic-os
