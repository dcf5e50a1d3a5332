//! Who holds which block of the KV cache.

use rollout_kernels::ops::BLOCK_TOKENS;

pub(super) struct BlockPool {
    ref_counts: Vec<u32>,
    /// The last block freed is the next one used, which keeps the touched part of the cache small.
    free: Vec<u32>,
}

impl BlockPool {
    pub fn new(count: usize) -> Self {
        Self { ref_counts: vec![0; count], free: (0..count as u32).rev().collect() }
    }

    pub fn free_count(&self) -> usize {
        self.free.len()
    }

    /// Lengthens a table to hold `tokens`. Without enough free blocks it changes nothing, and returns false.
    pub fn grow(&mut self, table: &mut Vec<u32>, tokens: usize) -> bool {
        let missing = tokens.div_ceil(BLOCK_TOKENS).saturating_sub(table.len());
        let Some(rest) = self.free.len().checked_sub(missing) else { return false };
        for block in self.free.drain(rest..).rev() {
            self.ref_counts[block as usize] = 1;
            table.push(block);
        }
        true
    }

    /// A second table of the same blocks, which must be full so that nobody writes to them again.
    pub fn share(&mut self, blocks: &[u32]) -> Vec<u32> {
        blocks.iter().for_each(|&block| self.ref_counts[block as usize] += 1);
        blocks.to_vec()
    }

    pub fn release(&mut self, table: &mut Vec<u32>) {
        for block in table.drain(..) {
            self.ref_counts[block as usize] -= 1;
            if self.ref_counts[block as usize] == 0 {
                self.free.push(block);
            }
        }
    }
}
