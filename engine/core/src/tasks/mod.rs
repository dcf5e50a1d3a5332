//! Which tasks are trained on, in what order, and which are held out.
//!
//! | file | job |
//! |---|---|
//! | `source` | a file's rows, a plugin's tasks, or bare seeds |
//! | `split`, `held_out` | choosing the sources; taking the held-out tasks from them |
//! | `training` | the tasks of each step |
//! | `examples` | the supervised examples of each step |
//! | `repeats` | when two tasks are the same one |

pub(crate) mod examples;
pub(crate) mod held_out;
pub(crate) mod repeats;
mod source;
pub(crate) mod split;
pub(crate) mod training;
