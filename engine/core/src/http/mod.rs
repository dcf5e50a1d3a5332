//! What all requests to servers share.

#[cfg(feature = "train")]
pub(crate) mod redact;
pub(crate) mod retry;
#[cfg(feature = "train")]
pub(crate) mod service;
