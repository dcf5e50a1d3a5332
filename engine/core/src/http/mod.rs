//! What all requests to servers share.
//!
//! | file | job |
//! |---|---|
//! | `retry` | the retry loop and its back-off |
//! | `secrets` | keeping keys out of what a server sends back |
//! | `service` | keys, addresses and requests for the trackers and the hub |
//! | `redact` | taking paths and private settings out of what is sent to them |

#[cfg(feature = "train")]
pub(crate) mod redact;
pub(crate) mod retry;
pub(crate) mod secrets;
#[cfg(feature = "train")]
pub(crate) mod service;
