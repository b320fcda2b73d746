//! nonic-agent
