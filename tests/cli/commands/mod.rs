//! The commands beside `engine run`, and the binary as it is installed.

mod bench;
mod device;
mod eval;
pub mod export;
mod install;
mod play;
mod quickstart;
mod recipes;
mod score;
mod score_stream;
mod serve;
