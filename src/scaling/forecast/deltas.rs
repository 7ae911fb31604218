//! A delta-encoded queue of numbers: a small difference from the previous number takes one byte.

use std::collections::VecDeque;

/// Marks a step that is stored in `large_steps`.
const ESCAPE: i8 = i8::MIN;

#[derive(Clone, Debug, Default)]
pub struct DeltaQueue {
    newest: u16,
    /// The difference of each number from its predecessor, oldest first.
    steps: VecDeque<i8>,
    large_steps: VecDeque<i16>,
}

impl DeltaQueue {
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    pub fn push(&mut self, number: u16) {
        let change = number.wrapping_sub(std::mem::replace(&mut self.newest, number)).cast_signed();
        let step = i8::try_from(change).unwrap_or(ESCAPE);
        self.steps.push_back(step);
        self.large_steps.extend((step == ESCAPE).then_some(change));
    }

    pub fn retain_newest(&mut self, count: usize) {
        let dropped = self.steps.drain(..self.len().saturating_sub(count));
        self.large_steps.drain(..dropped.filter(|&step| step == ESCAPE).count());
    }

    /// The last `count` at most, oldest first.
    pub fn get_newest(&self, count: usize) -> Vec<u16> {
        let (mut number, mut large_steps) = (self.newest, self.large_steps.iter().rev());
        let mut numbers = vec![0; count.min(self.len())];
        for (element, &step) in numbers.iter_mut().rev().zip(self.steps.iter().rev()) {
            let large_step = if step == ESCAPE { large_steps.next().copied() } else { None };
            *element = number;
            number = number.wrapping_sub(large_step.unwrap_or(step.into()).cast_unsigned());
        }
        numbers
    }
}

impl FromIterator<u16> for DeltaQueue {
    fn from_iter<I: IntoIterator<Item = u16>>(numbers: I) -> Self {
        let mut deltas = Self::default();
        numbers.into_iter().for_each(|number| deltas.push(number));
        deltas
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_matches_a_plain_queue() {
        let mut random = fastrand::Rng::with_seed(5);
        let (mut deltas, mut plain, mut number) = (DeltaQueue::default(), Vec::new(), 0_u16);
        for _ in 0..5000 {
            // Small steps, steps near the `i8` limit, and arbitrary ones.
            let max_step = [1, 130, i16::MAX][random.usize(..3)];
            number = number.wrapping_add_signed(random.i16(-max_step..=max_step));
            deltas.push(number);
            plain.push(number);
            let (retain_count, read_count) = (random.usize(..400), random.usize(..50));
            deltas.retain_newest(retain_count);
            plain.drain(..plain.len().saturating_sub(retain_count));
            assert_eq!(
                deltas.get_newest(read_count),
                plain[plain.len().saturating_sub(read_count)..]
            );
        }
    }
}
