//! The tokenizer, chat templates and tool calls.

mod calls;
mod replies;
mod templates;
mod tokenizer;
mod turns;
