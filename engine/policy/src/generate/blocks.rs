//! Who holds which block of the KV cache.

use std::ops::Range;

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

    /// Makes a table ready for writing the tokens at `positions`. Where the first of those lies in a block that another
    /// table holds too, it gets a block of its own, and `copies` is told which to copy from and to.
    ///
    /// Without enough free blocks it changes nothing, and returns false.
    pub fn reserve(&mut self, table: &mut Vec<u32>, positions: Range<usize>, copies: &mut Vec<(u32, u32)>) -> bool {
        let first = positions.start / BLOCK_TOKENS;
        let shared = table.get(first).copied().filter(|&block| self.ref_counts[block as usize] > 1);
        let missing = positions.end.div_ceil(BLOCK_TOKENS).saturating_sub(table.len());
        let Some(rest) = self.free.len().checked_sub(missing + usize::from(shared.is_some())) else { return false };
        if let Some(block) = shared {
            self.ref_counts[block as usize] -= 1;
            table.truncate(first);
        }
        for block in self.free.drain(rest..).rev() {
            self.ref_counts[block as usize] = 1;
            table.push(block);
        }
        copies.extend(shared.map(|block| (block, table[first])));
        true
    }

    /// A second table of the blocks that hold a table's first `tokens`.
    pub fn share(&mut self, table: &[u32], tokens: usize) -> Vec<u32> {
        let blocks = &table[..tokens.div_ceil(BLOCK_TOKENS)];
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
