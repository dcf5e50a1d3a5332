//! The client of an OpenEnv server. `docs/reference/openenv.md` says what it sends.
//!
//! | file | job |
//! |---|---|
//! | `client` | probing a server, and opening sessions on it |
//! | `server`, `socket`, `http` | reaching the server, and the two transports |
//! | `wire` | the server's answers, and what is done when there is none |
//! | `capacity` | how many sessions are open at once |
//! | `tasks` | the server's own tasks |
//! | `episode` | one session, from reset to close |
//! | `payments` | whether what an episode was paid is its score |
//! | `mapping`, `template`, `translator` | between the server's JSON and the model's text |

mod capacity;
mod client;
mod episode;
mod http;
mod mapping;
pub(crate) mod payments;
mod server;
mod socket;
mod tasks;
mod template;
#[cfg(test)]
mod tests;
mod translator;
mod wire;

pub(crate) use self::client::{Remote, SERVER_NAME, TaskListing};
pub(crate) use self::payments::{Paid, Payments};
