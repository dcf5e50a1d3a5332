//! The model as the settings give it.
//!
//! | file | job |
//! |---|---|
//! | `loading`, `memory` | its files, and the policy from them; what a step will need |
//! | `tokenize`, `examples` | tasks as token ids; supervised examples as token ids |
//! | `weights`, `saved_run` | finding what a run has trained, and what it says of that |
//! | `export` | merging it into one model |

pub(crate) mod examples;
pub(crate) mod export;
pub(crate) mod loading;
mod memory;
mod saved_run;
pub(crate) mod tokenize;
pub(crate) mod weights;
