//! Decides which sequences run, and which parts of the cache they share. It touches no tensor.

use std::collections::VecDeque;

use rollout_kernels::ops::{BLOCK_TOKENS, Span};

use super::blocks::BlockPool;
use super::request::{Completion, FinishReason, Request};
use crate::text::common_prefix;

/// A sequence waits a pass for another's prefix when that spares it this many tokens, or all of its prompt.
const WORTH_WAITING: usize = 16;

/// A request and what has been sampled for it.
pub(super) struct SequenceState {
    pub id: usize,
    pub key: u64,
    pub tokens: Vec<u32>,
    pub prompt_len: usize,
    pub max_len: usize,
    pub log_probs: Vec<f32>,
    pub entropies: Vec<f32>,
    pub finish_reason: Option<FinishReason>,
    /// How many of the tokens are in the cache.
    cached: usize,
    blocks: Vec<u32>,
}

impl SequenceState {
    pub fn generated(&self) -> &[u32] {
        &self.tokens[self.prompt_len..]
    }

    /// `None` until it has finished.
    pub fn completion(&self) -> Option<Completion> {
        Some(Completion {
            finish_reason: self.finish_reason?,
            id: self.id,
            tokens: self.generated().to_vec(),
            log_probs: self.log_probs.clone(),
            entropies: self.entropies.clone(),
        })
    }

    /// What must be in the cache before the last token can be decoded.
    fn context(&self) -> &[u32] {
        &self.tokens[..self.tokens.len() - 1]
    }

    /// Counts the next `count` tokens as cached, and describes them as rows from `first_row` on.
    fn take_span(&mut self, first_row: usize, count: usize) -> Span {
        self.cached += count;
        Span { rows: first_row..first_row + count, cached: self.cached - count, blocks: self.blocks.clone() }
    }
}

/// The work of one forward pass.
#[derive(Default)]
pub(super) struct Batch {
    /// Blocks to copy first, each from and to.
    pub copies: Vec<(u32, u32)>,
    pub ids: Vec<u32>,
    pub spans: Vec<Span>,
    /// For each span, its sequence among the running ones.
    pub owners: Vec<usize>,
}

/// Which finished sequences may lose their blocks.
#[derive(Clone, Copy, PartialEq)]
enum Evict {
    /// Those that no waiting request extends.
    Unwanted,
    Any,
}

pub(super) struct Scheduler {
    waiting: VecDeque<SequenceState>,
    pub running: Vec<SequenceState>,
    /// Ended, but kept until the next admission: the rest of their group may still want their prompt.
    retired: Vec<SequenceState>,
    /// Whether they stay beyond that, for the next turn of their episode.
    pub retains_finished: bool,
    blocks: BlockPool,
    max_sequences: usize,
}

impl Scheduler {
    /// The blocks must hold the longest sequence.
    pub fn new(blocks: usize, max_sequences: usize) -> Self {
        let blocks = BlockPool::new(blocks);
        Self {
            waiting: VecDeque::new(),
            running: Vec::new(),
            retired: Vec::new(),
            retains_finished: false,
            blocks,
            max_sequences,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    pub fn add_request(&mut self, Request { id, prompt, max_new_tokens, key }: Request) {
        let prompt_len = prompt.len();
        let max_len = prompt.len() + max_new_tokens;
        self.waiting.push_back(SequenceState {
            id,
            key,
            tokens: prompt,
            prompt_len,
            max_len,
            log_probs: Vec::new(),
            entropies: Vec::new(),
            finish_reason: None,
            cached: 0,
            blocks: Vec::new(),
        });
    }

    /// Admits waiting sequences, and returns the pass of about `max_rows` that fills their contexts.
    /// Call it until it returns nothing: a sequence joins its group's prompt only once that is computed.
    pub fn next_prefill(&mut self, max_rows: usize) -> Option<Batch> {
        let mut batch = Batch::default();
        let computed = self.running.len();
        let mut next = 0;
        // Those passed over keep their claim to a slot.
        while next < self.waiting.len() && self.running.len() + next < self.max_sequences && batch.ids.len() < max_rows
        {
            let context = self.waiting[next].context();
            let overlap = |sequence: &SequenceState| common_prefix(&sequence.tokens[..sequence.cached], context);
            let (ready, in_this_pass) = self.running.split_at(computed);
            let donor = ready
                .iter()
                .chain(&self.retired)
                .map(|sequence| (overlap(sequence), sequence))
                .max_by_key(|&(shared, _)| shared);
            let (shared, donor_blocks) = donor.map_or((0, &[][..]), |(shared, sequence)| (shared, &sequence.blocks));
            let promised = in_this_pass.iter().map(overlap).max().unwrap_or(0);
            if promised > shared && promised >= context.len().min(shared + WORTH_WAITING) {
                next += 1;
                continue;
            }
            // A spare block for each running sequence, or this one would soon be evicted again.
            let whole = shared / BLOCK_TOKENS;
            let len = context.len() + 1;
            if len.div_ceil(BLOCK_TOKENS) - whole + self.running.len() > self.blocks.free_count() {
                // While others run, waiting for their blocks is cheaper than computing an awaited prefix again.
                if self.evict(if self.running.is_empty() { Evict::Any } else { Evict::Unwanted }) {
                    continue;
                }
                break;
            }
            let mut sequence = self.waiting.remove(next)?;
            sequence.cached = shared;
            sequence.blocks = self.blocks.share(&donor_blocks[..whole]);
            assert!(self.blocks.grow(&mut sequence.blocks, len));
            if shared % BLOCK_TOKENS > 0 {
                batch.copies.push((donor_blocks[whole], sequence.blocks[whole]));
            }
            if shared < len - 1 {
                let first_row = batch.ids.len();
                batch.ids.extend(&sequence.context()[shared..]);
                batch.spans.push(sequence.take_span(first_row, len - 1 - shared));
                batch.owners.push(self.running.len());
            }
            if self.retains_finished {
                // Its blocks are safe to hand out: a pass makes its copies in order, before it writes.
                self.release(sequence.id);
            }
            self.running.push(sequence);
        }
        (self.running.len() > computed).then_some(batch)
    }

    /// The pass that reads each running sequence's last token, and how many such steps, up to `most`, have room.
    /// When the cache is full, the youngest go back to wait, and are computed again later.
    pub fn next_decode(&mut self, most: usize) -> (Batch, usize) {
        if !self.retains_finished {
            self.release_where(|_| true);
        }
        let steps = self.running.iter().map(|sequence| sequence.max_len - sequence.tokens.len()).fold(most, usize::min);
        let mut batch = Batch::default();
        while let Some(sequence) = self.running.get_mut(batch.ids.len()) {
            if self.blocks.grow(&mut sequence.blocks, sequence.tokens.len() + steps - 1) {
                batch.spans.push(sequence.take_span(batch.ids.len(), 1));
                batch.owners.push(batch.ids.len());
                batch.ids.extend(sequence.tokens.last());
            } else if !self.evict(Evict::Any)
                && let Some(mut youngest) = self.running.pop()
            {
                self.blocks.release(&mut youngest.blocks);
                self.waiting.push_front(SequenceState { cached: 0, ..youngest });
            }
        }
        (batch, steps)
    }

    /// Takes the finished sequences out of the running ones, and returns them.
    pub fn retire(&mut self) -> &[SequenceState] {
        // Decoding has cached all but the last token, however many steps it took.
        self.running.iter_mut().for_each(|sequence| sequence.cached = sequence.context().len());
        let shown = self.retired.len();
        self.retired.extend(self.running.extract_if(.., |sequence| sequence.finish_reason.is_some()));
        &self.retired[shown..]
    }

    pub fn release(&mut self, id: usize) {
        self.release_where(|sequence| sequence.id == id);
    }

    /// Releases an ended sequence, if there is one: the newest, whose next turn is furthest off.
    /// One that a waiting request extends goes last.
    fn evict(&mut self, which: Evict) -> bool {
        let spare = |ended: &SequenceState| {
            self.retains_finished && self.waiting.iter().all(|sequence| sequence.id != ended.id)
        };
        let newest = self.retired.len().checked_sub(1).filter(|_| which == Evict::Any);
        let Some(index) = self.retired.iter().rposition(spare).or(newest) else { return false };
        self.blocks.release(&mut self.retired.remove(index).blocks);
        true
    }

    fn release_where(&mut self, chosen: impl Fn(&SequenceState) -> bool) {
        for mut sequence in self.retired.extract_if(.., |sequence| chosen(sequence)) {
            self.blocks.release(&mut sequence.blocks);
        }
    }
}
