//! A model's parameters. The sub-layers declare them in a [`list::ParameterList`], and all else here follows from it.

pub(crate) mod full;
pub(crate) mod list;
pub(crate) mod lora;
pub(crate) mod projection;
pub(crate) mod trained;
pub(crate) mod weights;
