//! Training, from the dry run to resuming.

mod dry_run;
mod environments;
mod health;
mod methods;
pub mod resume;
mod trained;
mod training;
