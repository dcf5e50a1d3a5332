//! Who holds which part of the cache: blocks of keys and values, and in a recurrent model slots of state.
//!
//! Any prefix of a sequence's blocks can be shared. Its state sums up all of its cached tokens, so only a sequence that
//! starts with all of those can share it.

use std::ops::Range;

use rollout_kernels::ops::BLOCK_TOKENS;

use super::blocks::BlockPool;
use crate::text::common_prefix;

/// What one sequence holds.
#[derive(Default)]
pub(super) struct Held {
    pub blocks: Vec<u32>,
    /// One slot, or none.
    pub state: Vec<u32>,
}

/// Copies to make in this order, each from and to.
#[derive(Default)]
pub(super) struct Copies {
    pub blocks: Vec<(u32, u32)>,
    pub states: Vec<(u32, u32)>,
}

pub(super) struct CacheAllocator {
    blocks: BlockPool,
    /// A slot is shared, and copied before a write, as a block is.
    states: Option<BlockPool>,
}

impl CacheAllocator {
    pub fn new(blocks: usize, states: Option<usize>) -> Self {
        Self { blocks: BlockPool::new(blocks), states: states.map(BlockPool::new) }
    }

    pub fn has_states(&self) -> bool {
        self.states.is_some()
    }

    /// How many tokens of `context` it can take from a sequence that has `cached` these.
    pub fn sharable(&self, cached: &[u32], context: &[u32]) -> usize {
        let common = common_prefix(cached, context);
        if self.has_states() && common < cached.len() { 0 } else { common }
    }

    /// Whether a new sequence of `len` tokens, `shared` of them with another, fits and leaves `spare_blocks`.
    pub fn has_room(&self, len: usize, shared: usize, spare_blocks: usize) -> bool {
        len.div_ceil(BLOCK_TOKENS) - shared / BLOCK_TOKENS + spare_blocks <= self.blocks.free_count()
            && self.states.as_ref().is_none_or(|states| states.free_count() > 0)
    }

    /// Makes ready for writing the tokens at `positions`. It returns false if there is no room.
    pub fn reserve(&mut self, held: &mut Held, positions: Range<usize>, copies: &mut Copies) -> bool {
        self.states.as_mut().is_none_or(|states| states.reserve(&mut held.state, 0..1, &mut copies.states))
            && self.blocks.reserve(&mut held.blocks, positions, &mut copies.blocks)
    }

    /// A second hold on a sequence's first `tokens`, which must be [sharable](Self::sharable).
    pub fn share(&mut self, held: &Held, tokens: usize) -> Held {
        let state = self.states.as_mut().map(|states| states.share(&held.state, tokens.min(1)));
        Held { blocks: self.blocks.share(&held.blocks, tokens), state: state.unwrap_or_default() }
    }

    /// The same with a state of its own, if a slot is free. `copies` is told to fill that.
    pub fn snapshot(&mut self, held: &Held, tokens: usize, copies: &mut Vec<(u32, u32)>) -> Option<Held> {
        let states = self.states.as_mut().filter(|states| states.free_count() > 0)?;
        let mut state = states.share(&held.state, 1);
        assert!(states.reserve(&mut state, 0..1, copies));
        Some(Held { blocks: self.blocks.share(&held.blocks, tokens), state })
    }

    pub fn release(&mut self, held: &mut Held) {
        self.blocks.release(&mut held.blocks);
        if let Some(states) = &mut self.states {
            states.release(&mut held.state);
        }
    }
}
