//! Using the policy without training it.
//!
//! | file | job |
//! |---|---|
//! | `held_out`, `scores` | sampling the held-out tasks; their means and intervals |
//! | `saved` | the first evaluation's replies, in a checkpoint |
//! | `evaluate` | an evaluation with no run around it |
//! | `sampler` | scored rollouts of an app's own tasks |
//! | `generate` | one reply to one prompt |

pub(crate) mod evaluate;
pub(crate) mod generate;
pub(crate) mod held_out;
pub(crate) mod sampler;
pub(crate) mod saved;
pub(crate) mod scores;
