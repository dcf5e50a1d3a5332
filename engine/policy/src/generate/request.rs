//! What generation is asked for, and what it gives back.

use rollout_kernels::ops::{GREEDY_DRAW, SamplingParams};
use rollout_kernels::random;

use crate::error::Result;
use crate::text::tokenizer::Tokenizer;

#[derive(Clone, Copy)]
pub struct GenerationOptions<'a> {
    pub sampling: SamplingParams,
    /// Empty: no token ends a completion.
    pub eos: &'a [u32],
    pub stop: Option<StopStrings<'a>>,
    /// How many sequences decode at one time.
    pub max_sequences: usize,
    /// The longest prompt and completion together.
    pub max_tokens_per_sequence: usize,
}

impl GenerationOptions<'_> {
    /// Why a completion of at most `max_tokens` ends with its last token, if it does.
    pub(super) fn finish_reason(&self, completion: &[u32], max_tokens: usize) -> Result<Option<FinishReason>> {
        if completion.last().is_some_and(|token| self.eos.contains(token)) {
            return Ok(Some(FinishReason::Eos));
        }
        if let Some(stop) = self.stop
            && stop.reached(completion)?
        {
            return Ok(Some(FinishReason::StopString));
        }
        Ok((completion.len() == max_tokens).then_some(FinishReason::Length))
    }
}

#[derive(Clone, Copy)]
pub struct StopStrings<'a> {
    pub tokenizer: &'a Tokenizer,
    pub strings: &'a [String],
}

impl StopStrings<'_> {
    fn reached(&self, completion: &[u32]) -> Result<bool> {
        let Some(longest) = self.strings.iter().map(String::len).max() else { return Ok(false) };
        // A token holds a byte or more. The extra one takes the space that some decoders drop from the start.
        let tail = self.tokenizer.decode(&completion[completion.len().saturating_sub(longest + 1)..])?;
        Ok(self.strings.iter().any(|string| tail.contains(string)))
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Comes back in the completion.
    pub id: usize,
    pub prompt: Vec<u32>,
    pub max_new_tokens: usize,
    pub draws: Draws,
}

/// How a request's tokens are chosen.
#[derive(Clone, Copy, Debug)]
pub enum Draws {
    /// At random, by a key from [`crate::random::key`].
    Keyed(u64),
    /// The likeliest, whatever the other requests do.
    Greedy,
}

impl Draws {
    pub(super) fn at(self, position: usize) -> f32 {
        match self {
            Self::Keyed(key) => random::uniform(key, position as u32),
            Self::Greedy => GREEDY_DRAW,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinishReason {
    Eos,
    StopString,
    Length,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Completion {
    pub id: usize,
    /// With the EOS or the stop string that ended it.
    pub tokens: Vec<u32>,
    /// Over the whole vocabulary at the sampling temperature, as the trainer computes them.
    pub log_probs: Vec<f32>,
    pub entropies: Vec<f32>,
    pub finish_reason: FinishReason,
}

/// The size of a batch in which each request gets one completion.
#[derive(Clone, Copy, Debug)]
pub struct BatchSize {
    pub requests: usize,
    /// Of all distinct prompts together.
    pub prompt_tokens: usize,
    /// The most for each request.
    pub completion_tokens: usize,
}
