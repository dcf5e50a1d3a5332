//! The tokenizer, chat templates and tool calls.

mod calls;
mod templates;
mod tokenizer;
mod turns;
