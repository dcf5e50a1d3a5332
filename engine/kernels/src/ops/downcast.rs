//! Keeping activations for a later backward pass.

use candle_core::Tensor;

use super::Reference;
use crate::Result;

/// The provided methods serve a version whose activations have the weights' precision already.
pub trait Downcast: Send + Sync {
    /// The activation in the weights' precision, in a form that only [`Self::gather`] reads.
    fn downcast(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.clone())
    }

    /// What downcasting and then gathering would make of it.
    fn round_trip(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.clone())
    }

    /// For each place, which is a source and a row of it, that row. All sources are downcast, or none is.
    fn gather(&self, sources: &[&Tensor], places: &[[u32; 2]]) -> Result<Tensor> {
        let row = |&[source, row]: &[u32; 2]| sources[source as usize].narrow(0, row as usize, 1);
        Tensor::cat(&places.iter().map(row).collect::<Result<Vec<_>>>()?, 0)
    }
}

impl Downcast for Reference {}
