//! Writing and running plugins, and what the host gives them.

mod authoring;
mod authoring_languages;
mod builtin_judge;
mod builtin_plugins;
mod coherence;
mod experts;
mod failed_calls;
mod failures;
mod grants;
mod host_models;
mod http;
mod judge;
mod limits;
mod odd_completions;
mod openenv;
mod python;
mod swap;
mod trl_rewards;
