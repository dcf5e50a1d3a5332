//! The state of generation: sequences, held together for as long as they are equal.

use rollout_kernels::ops::{PromptId, Span};

use super::cache::Held;
use super::request::{Completion, Draws, FinishReason, Request};
use crate::model::activation_cache::RowAddress;

/// A request, and what was recorded of its tokens so far.
pub(super) struct Member {
    pub id: usize,
    pub draws: Draws,
    pub prompt_len: usize,
    pub max_len: usize,
    pub log_probs: Vec<f32>,
    pub entropies: Vec<f32>,
}

impl Member {
    /// `tokens` begin with the prompt.
    pub fn complete(self, tokens: &[u32], finish_reason: FinishReason) -> Completion {
        let Self { id, prompt_len, log_probs, entropies, .. } = self;
        Completion { id, tokens: tokens[prompt_len..].to_vec(), log_probs, entropies, finish_reason }
    }
}

/// Sequences that are equal so far. They have one row in a decoding pass, and one table of blocks.
pub(super) struct Branch {
    pub tokens: Vec<u32>,
    pub members: Vec<Member>,
    /// That of its first member, with which all of their tokens start.
    pub prompt: PromptId,
    /// How many of the tokens are in the KV cache.
    pub cached: usize,
    pub held: Held,
    /// Where the activation cache has the last of those, if that is known.
    pub last_activation: Option<RowAddress>,
}

impl Branch {
    pub fn new(Request { id, prompt, max_new_tokens, draws }: Request) -> Self {
        let prompt_len = prompt.len();
        let max_len = prompt_len + max_new_tokens;
        let member = Member { id, draws, prompt_len, max_len, log_probs: Vec::new(), entropies: Vec::new() };
        Self {
            prompt: PromptId::of(&prompt),
            tokens: prompt,
            members: vec![member],
            cached: 0,
            held: Held::default(),
            last_activation: None,
        }
    }

    /// What must be in the cache before the last token can be decoded.
    pub fn context(&self) -> &[u32] {
        &self.tokens[..self.tokens.len() - 1]
    }

    /// How many more tokens each of its members may have.
    pub fn tokens_left(&self) -> usize {
        self.members.iter().map(|member| member.max_len - self.tokens.len()).min().unwrap_or(0)
    }

    /// Counts the next `count` tokens as cached, and describes them as rows from `first_row` on.
    pub fn take_span(&mut self, first_row: usize, count: usize) -> Span {
        self.cached += count;
        let rows = first_row..first_row + count;
        let Held { blocks, state } = &self.held;
        let state = state.first().copied().unwrap_or(0);
        Span { rows, cached: self.cached - count, blocks: blocks.clone(), state, prompt: self.prompt }
    }
}

/// A member after a round of decoding.
pub(super) struct Continuation {
    pub member: Member,
    /// What it has added to its branch's tokens.
    pub new_tokens: Vec<u32>,
    pub finish_reason: Option<FinishReason>,
}
