//! Uploads to a repository on the Hugging Face hub.

mod access;
mod card;
mod checkpoints;
mod contents;
mod hub;
mod run;
mod subscriber;

pub(crate) use self::run::{check_access, upload_run};
pub(crate) use self::subscriber::Uploads;
