//! Finds and reads the files of a model, an adapter or a data set.

pub(crate) mod adapter_files;
pub(crate) mod dataset;
pub(crate) mod model_files;
mod splits;
pub(crate) mod state_file;
pub(crate) mod tensors;
