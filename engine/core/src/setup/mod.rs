//! From the settings to a loaded policy and its rollout worker, for training and for evaluation alike.
//!
//! | file | job |
//! |---|---|
//! | `checks` | all that is checked before the weights are loaded, the quickest first |
//! | `prompts`, `relevance` | that the prompts fit the model; that each plugin applies to some task |
//! | `examples`, `demonstrations` | the supervised examples: from a file, or from the plugins |
//! | `load` | loading the weights, on every rank at once |

pub(crate) mod checks;
pub(crate) mod demonstrations;
pub(crate) mod examples;
pub(crate) mod load;
mod prompts;
pub(crate) mod relevance;
