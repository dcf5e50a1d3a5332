//! The listed parameters' values, in the form that the kernels read.

use candle_core::{DType, Tensor};
use rollout_kernels::Kernels;
use rollout_kernels::ops::{Matrix, RmsNorm};

use super::full::FlatBuffer;
use super::list::{LinearSpec, NormConfig, NormSpec, Parameter, ParameterList};
use crate::error::Result;
use crate::io::tensors::{Quantisation, TensorFiles};

pub(crate) enum WeightSource<'a> {
    /// Only linear layers are quantised.
    Checkpoint { kernels: &'a Kernels, files: &'a TensorFiles, quantisation: Quantisation },
    /// The f32 master weights of full fine-tuning.
    Master(FlatBuffer<'a>),
}

impl WeightSource<'_> {
    fn table(&self, table: &Parameter) -> Result<Matrix> {
        match *self {
            Self::Checkpoint { kernels, files, .. } => {
                files.fused(kernels, [(table.name.as_str(), table.shape.as_slice())], Quantisation::AsStored)
            }
            Self::Master(buffer) => buffer.matrix(table, table.shape[0]),
        }
    }

    fn linear(&self, linear: &LinearSpec) -> Result<LinearWeights> {
        let weight = match *self {
            Self::Checkpoint { kernels, files, quantisation } => {
                let parts = linear.weights().map(|weight| (weight.name.as_str(), weight.shape.as_slice()));
                files.fused(kernels, parts, quantisation)?
            }
            Self::Master(buffer) => buffer.matrix(&linear.projections[0].weight, linear.outputs())?,
        };
        let biases = linear.biases().map(|bias| self.vector(bias)).collect::<Result<Vec<_>>>()?;
        let bias = if biases.is_empty() { None } else { Some(Tensor::cat(&biases, 0)?) };
        Ok(LinearWeights { weight, bias })
    }

    fn norm(&self, norm: &NormSpec) -> Result<RmsNorm> {
        let NormConfig { epsilon, offset, gain } = norm.config;
        Ok(RmsNorm { weight: self.vector(&norm.weight)?.affine(gain.into(), (offset * gain).into())?, epsilon })
    }

    fn laid_out(&self, vector: &Parameter) -> Result<Tensor> {
        let values = self.vector(vector)?;
        Ok(match vector.shape[..] {
            [width, 1, taps] => values.reshape((width, taps))?.t()?.force_contiguous()?,
            _ => values,
        })
    }

    /// In f32.
    fn vector(&self, vector: &Parameter) -> Result<Tensor> {
        match *self {
            Self::Checkpoint { kernels, files, .. } => {
                Ok(files.read(&vector.name, &vector.shape, DType::F32)?.to_device(&kernels.device)?)
            }
            Self::Master(buffer) => buffer.vector(vector),
        }
    }
}

pub(crate) struct LinearWeights {
    pub weight: Matrix,
    pub bias: Option<Tensor>,
}

/// Each field is in the order of the [`ParameterList`]'s.
pub(crate) struct Weights {
    pub tables: Vec<Matrix>,
    pub linears: Vec<LinearWeights>,
    pub norms: Vec<RmsNorm>,
    pub vectors: Vec<Tensor>,
}

impl Weights {
    pub fn load(list: &ParameterList, source: &WeightSource) -> Result<Self> {
        Ok(Self {
            tables: list.tables.iter().map(|table| source.table(table)).collect::<Result<_>>()?,
            linears: list.linears.iter().map(|linear| source.linear(linear)).collect::<Result<_>>()?,
            norms: list.norms.iter().map(|norm| source.norm(norm)).collect::<Result<_>>()?,
            vectors: list.vectors.iter().map(|vector| source.laid_out(vector)).collect::<Result<_>>()?,
        })
    }

    /// Frees the linear layers first, so that two copies of them never exist.
    pub fn reload(&mut self, list: &ParameterList, source: &WeightSource) -> Result<()> {
        self.linears.clear();
        *self = Self::load(list, source)?;
        Ok(())
    }
}
