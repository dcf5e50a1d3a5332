//! Answers that were computed before.

use std::collections::HashMap;
use std::mem;

use super::input::Input;

const MAX_BYTES: usize = 64 << 20;
/// The table's slot and the allocator's headers, roughly.
const ENTRY_BYTES: usize = 160;

/// Two generations. When the young one is full the old one goes, so what was used lately stays.
#[derive(Default)]
pub(super) struct Cache {
    young: HashMap<Input, Vec<f32>>,
    young_bytes: usize,
    old: HashMap<Input, Vec<f32>>,
}

impl Cache {
    pub fn get(&mut self, input: &Input) -> Option<Vec<f32>> {
        if let Some((input, answer)) = self.old.remove_entry(input) {
            self.insert(input, answer);
        }
        self.young.get(input).cloned()
    }

    pub fn insert(&mut self, input: Input, answer: Vec<f32>) {
        let bytes = ENTRY_BYTES + input.bytes() + size_of_val(answer.as_slice());
        if self.young_bytes + bytes > MAX_BYTES / 2 {
            self.old = mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += bytes;
        self.young.insert(input, answer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_what_is_in_use_and_stays_within_its_size() {
        let mut cache = Cache::default();
        let text = |number: usize| Input::Text(number.to_string());
        for number in 0..200 {
            cache.insert(text(number), vec![0.0; 1 << 18]);
            assert!(cache.get(&text(0)).is_some());
            assert!((cache.young.len() + cache.old.len()) << 20 <= MAX_BYTES);
        }
        assert!(cache.get(&text(1)).is_none() && cache.get(&text(180)).is_some());
    }
}
