//! What `engine plugin` does: start a plugin's project, build it, run its cases and look inside it.
//!
//! | file | job |
//! |---|---|
//! | `sdk`, `scaffold` | the SDKs that the binary carries, and a new project made from one |
//! | `source` | what a path is: its language, its plugin's name and where its component goes |
//! | `build`, `cargo` | from source to a component that loads |
//! | `cases`, `expect`, `play` | a file of cases, how a result is held against one, and an environment's episode |
//! | `inspect` | what a component says of itself |

mod build;
mod cargo;
mod cases;
mod expect;
mod inspect;
mod play;
mod scaffold;
mod sdk;
mod source;

pub use build::build;
pub use cases::{CaseReport, run_cases};
pub use inspect::{Inspection, inspect};
pub use scaffold::{Template, scaffold};
pub use sdk::{Language, Sdks};
pub use source::{CASES_FILE, Source};
