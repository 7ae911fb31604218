//! How much state a slot can hold, which bounds a scale-down.

/// The disk size of a TaskManager that declares none.
const DEFAULT_DISK_BYTES: f64 = (100u64 << 30) as f64;
/// Objects on the heap are larger than their checkpoint, and compaction needs a second copy.
const USABLE_SHARE: f64 = 0.5;

/// One of a job's TaskManagers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StateCapacity {
    pub slots: u32,
    /// The bytes of task heap, if that is where the job keeps its state.
    pub heap: Option<f64>,
}

impl StateCapacity {
    /// Checkpoint bytes per slot. `limit` is the user's limit per TaskManager; `disk` its declared
    /// disk.
    pub fn compute_bytes_per_slot(self, limit: Option<f64>, disk: Option<f64>) -> f64 {
        let total_bytes = self.heap.or(disk).unwrap_or(DEFAULT_DISK_BYTES);
        limit.unwrap_or(USABLE_SHARE * total_bytes) / f64::from(self.slots.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_has_its_part_of_the_limit_or_else_of_half_the_heap_or_the_disk() {
        for (heap, limit, disk, expected) in [
            (Some(800.0), Some(40.0), Some(8000.0), 10.0),
            (Some(800.0), None, Some(8000.0), 100.0),
            (None, None, Some(8000.0), 1000.0),
            (None, None, None, DEFAULT_DISK_BYTES / 8.0),
        ] {
            assert_eq!(
                StateCapacity { slots: 4, heap }.compute_bytes_per_slot(limit, disk),
                expected
            );
        }
    }
}
