//! What the model plays against. Nothing here needs the policy.
//!
//! | file | job |
//! |---|---|
//! | `episode` | the episode loop |
//! | `source` | which environment a run plays, and starting its episodes |
//! | `native` | the embedding program's own environment |
//! | `openenv` | the client of an OpenEnv server |

pub(crate) mod episode;
#[cfg(feature = "train")]
mod native;
#[cfg(feature = "train")]
pub(crate) mod openenv;
#[cfg(feature = "train")]
pub(crate) mod source;
