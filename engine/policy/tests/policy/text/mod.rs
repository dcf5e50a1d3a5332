//! The tokenizer, chat templates and tool calls.

mod calls;
mod classes;
mod family_templates;
mod replies;
mod templates;
mod tokenizer;
mod turns;
