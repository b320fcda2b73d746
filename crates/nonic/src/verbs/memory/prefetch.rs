//! Advice about on-demand regions.

use nonic_os::Errno;
use nonic_os::mappings::Need;

use crate::error::{Error, Result, require};
use crate::verbs::domain::Pd;
use crate::verbs::key_table::Access;
use crate::verbs::work::Sge;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefetch {
    ForReading,
    ForWriting,
    /// The device uses the processor's own page tables, so this only checks the ranges.
    WithoutFaults,
}

impl Pd {
    /// Brings the pages in before it returns. One that is not mapped is an error only if the caller `waits`.
    pub fn prefetch(&self, advice: Prefetch, sges: &[Sge], waits: bool) -> Result<()> {
        self.context().device().check_usable()?;
        require(!sges.is_empty(), "no range is given")?;
        let need = if advice == Prefetch::ForWriting { Need::Write } else { Need::Read };
        let ranges: Vec<_> = sges.iter().map(|sge| self.on_demand_range(sge, need)).collect::<Result<_>>()?;
        for range in ranges {
            if waits && self.node().mappings.check(range.clone(), need).is_err() {
                return Err(Error::new(
                    Errno::FAULT,
                    "part of the range is unmapped, or protected against the access",
                ));
            }
            if advice != Prefetch::WithoutFaults {
                nonic_os::ferry::populate(range, need);
            }
        }
        Ok(())
    }

    /// The errors are those of ibv_advise_mr(3).
    fn on_demand_range(&self, sge: &Sge, need: Need) -> Result<std::ops::Range<usize>> {
        let grant = self.node().arena().keys.grant(sge.key.0);
        let grant = grant.ok_or_else(|| Error::new(Errno::NOENT, "no region has that key"))?;
        require(
            grant.access.contains(Access::ON_DEMAND) && !grant.is_window,
            "the key is not an on-demand region's",
        )?;
        if grant.pd != self.number() || need == Need::Write && !grant.access.contains(Access::LOCAL_WRITE) {
            return Err(Error::new(Errno::PERM, "the region is in another PD, or cannot be written"));
        }
        let start = grant.address_of(sge.address, sge.length.into());
        let start = start.ok_or_else(|| Error::new(Errno::FAULT, "the range is not inside its region"))?;
        Ok(start..start + sge.length as usize)
    }
}
