//! Copies of the bodies that pass through, within a budget of memory.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// The limits are in bytes.
pub struct CopyLimits {
    /// No single copy grows past this.
    pub each: usize,
    /// Once all copies together are past this, only small ones grow.
    pub together: usize,
    /// A body up to this size is always copied, so that large ones cannot crowd it out.
    pub small: usize,
}

/// Counts the memory of all copies that share it.
pub struct CopyBudget {
    limits: CopyLimits,
    in_use: AtomicUsize,
}

impl CopyBudget {
    pub fn new(limits: CopyLimits) -> Arc<Self> {
        Arc::new(Self { limits, in_use: AtomicUsize::new(0) })
    }

    fn allows_a_copy_of(&self, len: usize) -> bool {
        let CopyLimits { each, together, small } = self.limits;
        len <= each && (len <= small || self.in_use.load(Relaxed) <= together)
    }
}

/// A copy of a body that is passing through. Past a limit the copy is given up, and the body goes on.
pub struct BodyCopy {
    /// This is `None` once the copy has been given up.
    bytes: Option<Vec<u8>>,
    budget: Arc<CopyBudget>,
}

impl BodyCopy {
    pub fn new(budget: Arc<CopyBudget>) -> Self {
        Self { bytes: Some(vec![]), budget }
    }

    /// Copies a whole body of the proxy's own, which counts against no shared budget.
    pub fn of(bytes: &[u8]) -> Self {
        let len = bytes.len();
        let mut copy = Self::new(CopyBudget::new(CopyLimits { each: len, together: len, small: len }));
        copy.add(bytes);
        copy
    }

    pub fn add(&mut self, data: &[u8]) {
        let Some(bytes) = &mut self.bytes else { return };
        if self.budget.allows_a_copy_of(bytes.len() + data.len()) {
            self.budget.in_use.fetch_add(data.len(), Relaxed);
            bytes.extend_from_slice(data);
        } else {
            self.give_up();
        }
    }

    /// Gives all that was added, or `None` if the copy was given up.
    pub fn bytes(&self) -> Option<&[u8]> {
        self.bytes.as_deref()
    }

    fn give_up(&mut self) {
        if let Some(bytes) = self.bytes.take() {
            self.budget.in_use.fetch_sub(bytes.len(), Relaxed);
        }
    }
}

impl Drop for BodyCopy {
    fn drop(&mut self) {
        self.give_up();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_budget_admits_only_small_bodies_until_it_is_freed() {
        let budget = CopyBudget::new(CopyLimits { each: 10, together: 8, small: 2 });
        let copy_of = |len: usize| {
            let mut copy = BodyCopy::new(budget.clone());
            copy.add(&vec![7; len]);
            copy
        };
        let large = copy_of(9);
        assert_eq!(large.bytes(), Some(&[7; 9][..]));
        assert_eq!(copy_of(3).bytes(), None);
        assert_eq!(copy_of(2).bytes(), Some(&[7; 2][..]));
        drop(large);
        assert_eq!(copy_of(3).bytes(), Some(&[7; 3][..]));
    }

    #[test]
    fn a_copy_that_was_given_up_frees_its_memory_and_never_resumes() {
        let budget = CopyBudget::new(CopyLimits { each: 4, together: 100, small: 0 });
        let mut copy = BodyCopy::new(budget.clone());
        for part in ["abc", "de", "f"] {
            copy.add(part.as_bytes());
        }
        assert_eq!(copy.bytes(), None);
        assert_eq!(budget.in_use.load(Relaxed), 0);
    }
}
