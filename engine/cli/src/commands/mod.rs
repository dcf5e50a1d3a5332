//! One module for each command, with its flags as `Args` and its work as `execute`.

pub mod bench;
pub mod completions;
pub mod doctor;
pub mod eval;
pub mod export;
pub mod generate;
pub mod init;
pub mod play;
pub mod plugin;
pub mod report;
pub mod run;
pub mod score;
pub mod serve;
pub mod sft;
