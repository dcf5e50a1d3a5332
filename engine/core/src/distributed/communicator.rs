//! What the engine needs of MPI, or of any other transport.

/// A process's place in its job, and its way to the others. Only the thread that runs the job uses it.
pub trait Communicator: Send + Sync {
    fn rank(&self) -> usize;
    /// How many ranks the job has.
    fn size(&self) -> usize;
    /// Its place among the ranks on its machine.
    fn local_rank(&self) -> usize;
    /// How many ranks its machine has.
    fn local_size(&self) -> usize;
    /// Messages to one rank arrive in the order in which they were sent.
    fn send(&self, to: usize, bytes: &[u8]);
    /// The next message of that rank, if one has arrived.
    fn try_receive(&self, from: usize) -> Option<Vec<u8>>;
    /// All ranks call this, and rank 0 gets the sums.
    fn reduce_sum(&self, values: &mut [f32]);
    /// All ranks call this, and get rank 0's values.
    fn broadcast(&self, values: &mut [f32]);
}
