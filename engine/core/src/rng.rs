//! Every random choice is a function of what it is for, so a run has no generator state to save or to share.

use rollout_policy::random;
use serde::{Deserialize, Serialize};

/// These numbers decide what a seed means: never change one.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) enum Purpose {
    TaskOrder = 1,
    HeldOut = 2,
    Training = 3,
    Evaluation = 4,
    Scoring = 5,
    Workload = 6,
    Environment = 7,
    Turn = 8,
    Resampling = 9,
    Dropout = 10,
    Redraw = 11,
    ExampleOrder = 12,
    Demonstration = 13,
}

pub(crate) fn key(seed: u64, purpose: Purpose, place: &[u64]) -> u64 {
    random::key(&[&[seed, purpose as u64], place].concat())
}

/// The item at `position` in the shuffle of `0..count` that `key` picks, found without making the list.
pub(crate) fn shuffled(key: u64, count: u64, position: u64) -> u64 {
    assert!(position < count);
    // A Feistel network permutes the next power of four, and is applied again until it lands in range.
    let half_bits = count.ilog2() / 2 + 1;
    let half_mask = (1 << half_bits) - 1;
    let mut item = position;
    loop {
        let mut left = item >> half_bits;
        let mut right = item & half_mask;
        for round in 0..6 {
            (left, right) = (right, left ^ (random::key(&[key, round, right]) & half_mask));
        }
        item = left << half_bits | right;
        if item < count {
            return item;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shuffle(key: u64, count: u64) -> Vec<u64> {
        (0..count).map(|position| shuffled(key, count, position)).collect()
    }

    #[test]
    fn a_shuffle_holds_each_item_once() {
        for count in 1..70 {
            let mut items = shuffle(count, count);
            items.sort_unstable();
            assert_eq!(items, Vec::from_iter(0..count));
        }
        assert_ne!(shuffled(1, u64::MAX, 0), shuffled(1, u64::MAX, u64::MAX - 1));
    }

    #[test]
    fn any_item_is_as_likely_to_come_first() {
        let mut firsts = [0; 10];
        (0..5000).for_each(|key| firsts[shuffled(key, 10, 0) as usize] += 1);
        assert!(firsts.iter().all(|times| (400..600).contains(times)), "{firsts:?}");
    }
}
