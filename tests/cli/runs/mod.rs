//! Training, from the dry run to resuming.

mod dry_run;
mod environments;
mod families;
mod flat_rewards;
mod health;
mod methods;
pub mod resume;
pub mod sft;
mod trained;
mod training;
