//! Progress notes, which a build that only scores has too.

/// Takes a line for the user about a load or a download, on any thread.
pub(crate) type Notes = Box<dyn Fn(&str) + Send + Sync>;
