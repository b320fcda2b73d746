//! The numbers of one kind of object, which only its own process sees.

use nonic_os::Errno;
use nonic_os::sync::Mutex;
use nonic_proto::IdPool;

use crate::error::{Error, Result};

pub struct Ids {
    pool: Mutex<IdPool>,
    limit: u32,
    plural: &'static str,
}

impl Ids {
    pub fn new(limit: u32, plural: &'static str) -> Self {
        Self { pool: Mutex::new(IdPool::new(limit, 0)), limit, plural }
    }

    pub(super) fn take(&self) -> Result<u32> {
        let full = || {
            Error::new(Errno::NOMEM, format!("the process has its limit of {} {}", self.limit, self.plural))
        };
        self.pool.lock().take().ok_or_else(full)
    }

    pub fn give_back(&self, id: u32) {
        self.pool.lock().give_back(id);
    }
}
