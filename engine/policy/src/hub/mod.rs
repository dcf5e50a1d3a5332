//! Downloads from the Hugging Face hub, into the cache that huggingface_hub keeps.

mod cache;
mod client;
mod download;
mod environment;
mod etag;
mod repository;

pub(crate) use client::{Failure, Patience};
pub(crate) use environment::is_offline;
pub(crate) use repository::{Kind, Repository, Snapshot};

/// Gets the bytes done and the total.
pub(crate) type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

pub(crate) fn is_plain_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(allowed)
}

pub(crate) fn is_hub_name(name: &str) -> bool {
    name.splitn(2, '/').all(is_plain_name)
}
