//! One run on several processes. Rank 0 leads: it makes the run as a single process would, and deals out the work.
//!
//! | file | job |
//! |---|---|
//! | `team` | the leader's side, which does nothing where it is alone |
//! | `follower` | every other rank |
//! | `messages` | what they say to each other |
//!
//! A rank that fails ends the whole job, so no exchange has to be finished after an error.

mod follower;
mod messages;
mod team;

pub use follower::follow;
pub use team::Team;

/// A process's place in its job, and its way to the others. Only the thread that runs the job uses it.
pub trait Link: Send + Sync {
    fn rank(&self) -> usize;
    fn ranks(&self) -> usize;
    /// Its place among the ranks on its machine.
    fn local_rank(&self) -> usize;
    fn local_ranks(&self) -> usize;
    fn send(&self, to: usize, bytes: &[u8]);
    fn try_receive(&self, from: usize) -> Option<Vec<u8>>;
    /// All ranks call this, and rank 0 gets the sums.
    fn sum(&self, values: &mut [f32]);
    /// All ranks call this, and get rank 0's values.
    fn broadcast(&self, values: &mut [f32]);
}
