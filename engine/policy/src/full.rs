//! Full fine-tuning: every weight in one flat f32 buffer, and the gradients that only this method needs.

use std::collections::BTreeMap;
use std::ops::Range;

use candle_core::{D, DType, Tensor};
use rollout_kernels::Kernels;
use rollout_kernels::ops::{Columns, Matrix, RmsNorm};

use crate::architecture::Architecture;
use crate::error::Result;
use crate::layers::{EMBEDDING, FINAL_NORM, LayerNorm, Part, Source, head_name};
use crate::projection::Fused;
use crate::weights::TensorFiles;

/// Where each of the model's tensors lies. Matrices come first, and the parts of a fused product side by side.
pub(crate) struct Layout {
    places: BTreeMap<String, (Range<usize>, Vec<usize>)>,
    pub matrices_len: usize,
    pub len: usize,
}

impl Layout {
    pub fn new(architecture: &Architecture) -> Self {
        let &Architecture { vocab, hidden, head_dim, layers, .. } = architecture;
        let mut layout = Self { places: BTreeMap::new(), matrices_len: 0, len: 0 };
        for table in [EMBEDDING, head_name(architecture)] {
            layout.add(table.to_owned(), &[vocab, hidden]);
        }
        for layer in 0..layers {
            for (name, shape) in Fused::ALL.into_iter().flat_map(|fused| fused.parts(architecture, layer)) {
                layout.add(name, &shape);
            }
        }
        layout.matrices_len = layout.len;
        for layer in 0..layers {
            let biased = Fused::ALL.into_iter().filter(|&fused| architecture.biases[fused as usize]);
            for part in biased.flat_map(Fused::projections) {
                layout.add(part.bias(layer), &part.shape(architecture)[..1]);
            }
            for norm in [LayerNorm::Attention, LayerNorm::Mlp] {
                layout.add(norm.weight(layer), &[hidden]);
            }
            for norm in [LayerNorm::Query, LayerNorm::Key].into_iter().filter(|_| architecture.head_norms) {
                layout.add(norm.weight(layer), &[head_dim]);
            }
        }
        layout.add(FINAL_NORM.to_owned(), &[hidden]);
        layout
    }

    fn add(&mut self, name: String, shape: &[usize]) {
        self.places.entry(name).or_insert_with(|| {
            let start = self.len;
            self.len += shape.iter().product::<usize>();
            (start..self.len, shape.to_vec())
        });
    }

    fn start(&self, name: &str) -> usize {
        self.places[name].0.start
    }

    /// In the buffer's order.
    pub fn shapes(&self) -> Vec<(&str, &[usize])> {
        let mut shapes = Vec::from_iter(self.places.iter().map(|(name, (_, shape))| (name.as_str(), shape.as_slice())));
        shapes.sort_by_key(|(name, _)| self.start(name));
        shapes
    }

    pub fn fill(&self, buffer: &Tensor, files: &TensorFiles) -> Result<()> {
        for (name, (range, shape)) in &self.places {
            let values = files.read(name, shape, DType::F32)?.to_device(buffer.device())?;
            buffer.slice_set(&values.flatten_all()?, 0, range.start)?;
        }
        Ok(())
    }

    /// Views of a buffer, under transformers' names.
    pub fn named(&self, buffer: &Tensor) -> Result<Vec<(String, Tensor)>> {
        let view = |(name, (range, shape)): (&String, &(Range<usize>, Vec<usize>))| {
            Ok((name.clone(), buffer.narrow(0, range.start, range.len())?.reshape(shape.as_slice())?))
        };
        self.places.iter().map(view).collect()
    }
}

/// The parameters or their gradient, with all that it takes to use them.
#[derive(Clone, Copy)]
pub(crate) struct Flat<'a> {
    pub kernels: &'a Kernels,
    pub layout: &'a Layout,
    pub buffer: &'a Tensor,
}

impl Flat<'_> {
    /// Never a view, which later updates would change.
    fn copy(&self, first: &str, len: usize, dtype: DType) -> Result<Tensor> {
        let view = self.buffer.narrow(0, self.layout.start(first), len)?;
        Ok(if dtype == DType::F32 { view.force_contiguous()? } else { view.to_dtype(dtype)? })
    }

    /// Adds `dyᵀ · x` to the matrices from `first` on.
    pub fn add_product(&self, first: &str, dy: &Tensor, x: &Tensor) -> Result<()> {
        let left = Columns(dy, 0..dy.dim(1)?);
        let right = Columns(x, 0..x.dim(1)?);
        Ok(self.kernels.linear.add_outer(self.buffer, self.layout.start(first), 1.0, left, right)?)
    }

    /// Adds the sum of `rows` to the vectors from `first` on.
    pub fn add_rows(&self, first: &str, rows: &Tensor) -> Result<()> {
        self.add_product(first, &Tensor::ones((rows.dim(0)?, 1), rows.dtype(), rows.device())?, rows)
    }

    /// Adds the gradient of a norm's weight.
    pub fn add_norm(&self, name: &str, scale: &RmsNorm, input: &Tensor, d_normed: &Tensor) -> Result<()> {
        let wide = |tensor: &Tensor| tensor.to_dtype(DType::F32)?.reshape(((), scale.weight.elem_count()));
        let x = wide(input)?;
        let dy = wide(d_normed)?;
        let rms = (x.sqr()?.mean_keepdim(D::Minus1)? + f64::from(scale.epsilon))?.sqrt()?;
        self.add_rows(name, &(x.broadcast_div(&rms)? * dy)?.to_dtype(self.kernels.activations)?)
    }

    /// Adds each row of `d_rows` to the embedding of its token.
    pub fn add_embeddings(&self, ids: &Tensor, d_rows: &Tensor) -> Result<()> {
        let table = self.layout.start(EMBEDDING);
        let width = d_rows.dim(1)?;
        let d_rows = d_rows.to_dtype(DType::F32)?;
        for (row, id) in ids.to_vec1::<u32>()?.into_iter().enumerate() {
            let start = table + id as usize * width;
            self.buffer.slice_set(&(self.buffer.narrow(0, start, width)? + d_rows.get(row)?)?, 0, start)?;
        }
        Ok(())
    }
}

impl Source for Flat<'_> {
    fn matrix(&self, parts: &[Part], _: bool) -> Result<Matrix> {
        let outputs = parts.iter().map(|(_, shape)| shape[0]).sum::<usize>();
        let inputs = parts[0].1[1];
        let weight = self.copy(&parts[0].0, outputs * inputs, self.kernels.precision.dtype())?;
        Ok(self.kernels.linear.prepare(&weight.reshape((outputs, inputs))?)?)
    }

    fn vector(&self, name: &str, len: usize) -> Result<Tensor> {
        self.copy(name, len, DType::F32)
    }
}
