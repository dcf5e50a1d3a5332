//! Full fine-tuning: every weight in one flat f32 buffer, and the gradients that only this method needs.

use std::collections::BTreeMap;
use std::ops::Range;

use candle_core::{D, DType, Tensor};
use rollout_kernels::Kernels;
use rollout_kernels::ops::{Columns, Matrix};

use super::list::{LinearSpec, NormSpec, Parameter, ParameterList};
use crate::error::Result;
use crate::io::tensors::TensorFiles;

struct Placement {
    range: Range<usize>,
    shape: Vec<usize>,
}

/// Where each parameter lies in the buffer. The projections of one linear layer lie side by side.
pub(crate) struct FullLayout {
    placements: BTreeMap<String, Placement>,
    /// Those that weight decay applies to come first.
    pub decayed_len: usize,
    pub len: usize,
}

impl FullLayout {
    pub fn new(list: &ParameterList) -> Self {
        let mut placements = BTreeMap::new();
        let mut len = 0;
        for parameter in list.all() {
            let range = len..len + parameter.len();
            len = range.end;
            placements.insert(parameter.name.clone(), Placement { range, shape: parameter.shape.clone() });
        }
        Self { placements, decayed_len: list.decayed().map(Parameter::len).sum(), len }
    }

    fn start(&self, parameter: &Parameter) -> usize {
        self.placements[&parameter.name].range.start
    }

    pub fn fill(&self, buffer: &Tensor, files: &TensorFiles) -> Result<()> {
        for (name, Placement { range, shape }) in &self.placements {
            let values = files.read(name, shape, DType::F32)?.to_device(buffer.device())?;
            buffer.slice_set(&values.flatten_all()?, 0, range.start)?;
        }
        Ok(())
    }

    /// Views of a buffer, under transformers' names.
    pub fn named(&self, buffer: &Tensor) -> Result<Vec<(String, Tensor)>> {
        let view = |(name, Placement { range, shape }): (&String, &Placement)| {
            Ok((name.clone(), buffer.narrow(0, range.start, range.len())?.reshape(shape.as_slice())?))
        };
        self.placements.iter().map(view).collect()
    }
}

/// The master weights or their gradient.
#[derive(Clone, Copy)]
pub(crate) struct FlatBuffer<'a> {
    pub kernels: &'a Kernels,
    pub layout: &'a FullLayout,
    pub buffer: &'a Tensor,
}

impl FlatBuffer<'_> {
    /// A copy of so many rows, from the start of `first` on.
    pub fn matrix(&self, first: &Parameter, rows: usize) -> Result<Matrix> {
        let inputs = first.shape[1];
        let weight = self.copy(first, rows * inputs, self.kernels.precision.dtype())?;
        Ok(self.kernels.linear.prepare(&weight.reshape((rows, inputs))?)?)
    }

    /// A copy in f32.
    pub fn vector(&self, vector: &Parameter) -> Result<Tensor> {
        self.copy(vector, vector.len(), DType::F32)
    }

    /// Never a view, which later updates would change.
    fn copy(&self, first: &Parameter, len: usize, dtype: DType) -> Result<Tensor> {
        let view = self.buffer.narrow(0, self.layout.start(first), len)?;
        Ok(if dtype == DType::F32 { view.force_contiguous()? } else { view.to_dtype(dtype)? })
    }

    /// Adds `dyᵀ · x` to the matrices from `first` on.
    pub fn add_matmul(&self, first: &Parameter, dy: &Tensor, x: &Tensor) -> Result<()> {
        let left = Columns(dy, 0..dy.dim(1)?);
        let right = Columns(x, 0..x.dim(1)?);
        Ok(self.kernels.linear.add_outer(self.buffer, self.layout.start(first), 1.0, left, right)?)
    }

    /// Adds the f32 `term`, whose elements are in the parameter's order.
    pub fn add(&self, parameter: &Parameter, term: &Tensor) -> Result<()> {
        let sum = self.buffer.narrow(0, self.layout.start(parameter), parameter.len())?.unsqueeze(0)?;
        Ok(self.kernels.elementwise.index_add(&sum, &[0], &term.contiguous()?.reshape(sum.shape())?)?)
    }

    /// Adds the sum of `rows` to the vectors from `first` on.
    fn add_rows(&self, first: &Parameter, rows: &Tensor) -> Result<()> {
        self.add_matmul(first, &Tensor::ones((rows.dim(0)?, 1), rows.dtype(), rows.device())?, rows)
    }

    /// Adds the gradient of a linear layer's weights and biases.
    pub fn add_linear(&self, linear: &LinearSpec, dy: &Tensor, x: &Tensor) -> Result<()> {
        let first = &linear.projections[0];
        self.add_matmul(&first.weight, dy, x)?;
        if let Some(bias) = &first.bias {
            self.add_rows(bias, dy)?;
        }
        Ok(())
    }

    /// Adds the gradient of a norm's weight.
    pub fn add_norm(&self, norm: &NormSpec, input: &Tensor, d_normed: &Tensor) -> Result<()> {
        let NormSpec { weight, config, .. } = norm;
        let in_rows = |tensor: &Tensor| tensor.to_dtype(DType::F32)?.reshape(((), weight.len()));
        let x = in_rows(input)?;
        let dy = in_rows(d_normed)?;
        let rms = (x.sqr()?.mean_keepdim(D::Minus1)? + f64::from(config.epsilon))?.sqrt()?;
        let rms = (rms / f64::from(config.gain))?;
        self.add_rows(weight, &(x.broadcast_div(&rms)? * dy)?.to_dtype(self.kernels.activations)?)
    }

    /// Adds each row of `d_rows` to the table's row for its token, times that token's `scale`.
    pub fn add_embeddings(
        &self,
        table: &Parameter,
        ids: &Tensor,
        d_rows: &Tensor,
        scale: impl Fn(u32) -> f32,
    ) -> Result<()> {
        let rows = self.buffer.narrow(0, self.layout.start(table), table.len())?.reshape(table.shape.as_slice())?;
        let ids = ids.to_vec1()?;
        let scales = Tensor::from_iter(ids.iter().copied().map(scale), d_rows.device())?.unsqueeze(1)?;
        Ok(self.kernels.elementwise.index_add(&rows, &ids, &d_rows.to_dtype(DType::F32)?.broadcast_mul(&scales)?)?)
    }
}
