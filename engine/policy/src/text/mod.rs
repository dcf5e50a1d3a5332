//! From conversations to token ids, and back.

pub(crate) mod calls;
pub(crate) mod template;
pub(crate) mod tokenizer;
mod tools;

/// How many tokens two sequences share at their start.
pub(crate) fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
