//! One entry of the allow-list.

use seccompiler::{BackendError, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};
use syscalls::Sysno;

/// A system call, with conditions on its arguments. Several entries for one call add up.
///
/// From Linux 5.11 a call without conditions skips the filter, so give none to a call that is made
/// for each batch.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub(crate) number: Sysno,
    /// For each of the first arguments, a mask, and what the bits under it must be.
    conditions: [(u32, u32); 3],
}

impl Call {
    /// `number`, with any arguments.
    pub const fn to(number: Sysno) -> Self {
        let conditions = [(0, 0); 3];
        Self { number, conditions }
    }

    /// Only if the argument `index`, counted from 0, is `value`.
    pub const fn with(self, index: usize, value: i32) -> Self {
        self.masked(index, !0, value)
    }

    /// Only if the argument `index` has none of `bits`.
    pub const fn without(self, index: usize, bits: i32) -> Self {
        self.masked(index, bits, 0)
    }

    /// Only if the bits of `mask` in the argument `index` are those of `value`.
    pub const fn masked(mut self, index: usize, mask: i32, value: i32) -> Self {
        self.conditions[index] = (mask.cast_unsigned(), value.cast_unsigned());
        self
    }

    /// `None` if any arguments will do.
    pub(crate) fn rule(&self) -> Result<Option<SeccompRule>, BackendError> {
        let conditions = (0..)
            .zip(self.conditions)
            .filter(|(_, (mask, _))| *mask != 0)
            .map(|(index, (mask, value))| {
                let masked = SeccompCmpOp::MaskedEq(mask.into());
                SeccompCondition::new(index, SeccompCmpArgLen::Dword, masked, value.into())
            })
            .collect::<Result<Vec<_>, _>>()?;
        (!conditions.is_empty())
            .then(|| SeccompRule::new(conditions))
            .transpose()
    }
}
