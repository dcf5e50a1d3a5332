//! What a run keeps on the disk. `docs/reference/run-folder.md` describes the formats.
//!
//! | file | job |
//! |---|---|
//! | `layout`, `records` | the names in a run folder; reading its settings and logs |
//! | `summary`, `checkpoint` | `summary.json`; `checkpoints/step-N` |
//! | `inputs`, `identity` | what a run began with; its hashes |
//! | `provenance` | what travels with weights that leave their run |
//! | `own_files`, `lock` | which files are the engine's; who may have the folder |
//! | `disk` | writes that cannot be left half done |

pub(crate) mod checkpoint;
pub(crate) mod disk;
pub(crate) mod identity;
pub(crate) mod inputs;
pub(crate) mod layout;
pub(crate) mod lock;
pub(crate) mod own_files;
pub(crate) mod provenance;
pub(crate) mod records;
pub(crate) mod summary;
