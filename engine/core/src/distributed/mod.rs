//! One run on several processes. Rank 0 makes the run as a single process would, and shares out the work.
//!
//! | file | job |
//! |---|---|
//! | `communicator` | what the engine needs of MPI, or of any other transport |
//! | `process_group` | scatter, gather, reduce and broadcast; with one rank they cost nothing |
//! | `plugins` | giving the other ranks rank 0's plugins |
//!
//! A rank that fails ends the whole job, so no exchange has to be finished after an error. After a stop the job can go
//! on.

pub(crate) mod communicator;
pub(crate) mod plugins;
pub(crate) mod process_group;
