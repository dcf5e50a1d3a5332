//! What a run writes and sends.

mod own_files;
mod report;
mod run_folder;
mod trackers;
mod upload;
