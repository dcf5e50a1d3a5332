//! Low-rank adapters: where they lie in the flat buffers, their names in PEFT, and their gradient.

use std::ops::Range;

use candle_core::{DType, Device, Tensor};
use rayon::prelude::*;
use rollout_kernels::gpu::{AdapterPart, FusedLora};
use rollout_kernels::ops::{Columns, LoraWeights};
use rollout_kernels::{Kernels, random};

use super::list::{LinearId, LinearSpec, ParameterList, ProjectionSpec};
use super::projection::Projection;
use super::weights::LinearWeights;
use crate::error::{Error, Result};

/// Each target's weight `W` acts as `W + alpha / rank · B · A`.
#[derive(Clone, Debug)]
pub struct Lora {
    pub rank: usize,
    pub alpha: f32,
    pub targets: Vec<Projection>,
}

impl Lora {
    pub(crate) fn scale(&self) -> f32 {
        self.alpha / self.rank as f32
    }
}

/// Where the decoder's modules lie in the model that PEFT wraps.
#[derive(Clone, Copy)]
pub(crate) enum PeftNaming {
    /// In `model`.
    TextOnly,
    /// In `model.language_model`, beside an image tower.
    TextTower,
}

impl PeftNaming {
    /// `matrix` is `A` or `B`.
    pub fn name(self, module: &str, matrix: char) -> String {
        let module = match self {
            Self::TextOnly => module.to_owned(),
            Self::TextTower => module.replacen("model.", "model.language_model.", 1),
        };
        format!("base_model.model.{module}.lora_{matrix}.weight")
    }
}

/// Where one projection's adapter lies in the buffers.
pub(crate) struct Target {
    pub module: String,
    /// Its place among the projections of its linear layer, and its outputs among theirs.
    projection: usize,
    pub columns: Range<usize>,
    /// `A` as `[rank, inputs]`.
    pub a: Range<usize>,
    /// `B` transposed, as `[rank, outputs]`.
    pub b: Range<usize>,
}

/// The adapters of one linear layer. Their `A`s lie side by side, and so form one matrix.
struct Site {
    inputs: usize,
    outputs: usize,
    /// Of each projection, with or without an adapter.
    widths: Vec<usize>,
    targets: Vec<Target>,
}

impl Site {
    /// Takes its room in the buffers from `used` on.
    fn new(linear: &LinearSpec, lora: &Lora, used: &mut usize) -> Self {
        let inputs = linear.inputs();
        let mut take = |len: usize| {
            *used += len;
            *used - len..*used
        };
        let mut outputs = 0;
        let mut targets = Vec::new();
        for (projection, spec) in linear.projections.iter().enumerate() {
            let columns = outputs..outputs + spec.outputs();
            outputs = columns.end;
            if lora.targets.contains(&spec.projection) {
                let module = spec.module.clone();
                targets.push(Target { module, projection, columns, a: take(lora.rank * inputs), b: 0..0 });
            }
        }
        for target in &mut targets {
            target.b = take(lora.rank * target.columns.len());
        }
        let widths = linear.projections.iter().map(ProjectionSpec::outputs).collect();
        Self { inputs, outputs, widths, targets }
    }
}

/// The values from which an adapted linear layer's gradient is computed.
pub(crate) struct LoraBackward<'a> {
    pub x: &'a Tensor,
    /// `x · Aᵀ`.
    pub low_rank: &'a Tensor,
    pub dy: &'a Tensor,
    pub d_low_rank: &'a Tensor,
}

pub(crate) struct LoraLayout {
    pub lora: Lora,
    pub len: usize,
    /// One for each linear layer.
    sites: Vec<Site>,
    naming: PeftNaming,
}

impl LoraLayout {
    pub fn new(list: &ParameterList, lora: &Lora, naming: PeftNaming) -> Result<Self> {
        // As in PEFT, a target that the model lacks is passed over.
        let exists = |target: &&Projection| list.projections().any(|spec| spec.projection == **target);
        let lora = &Lora { targets: lora.targets.iter().filter(exists).copied().collect(), ..*lora };
        if lora.rank == 0 || lora.targets.is_empty() {
            return Err(Error::Input(
                "LoRA needs a rank of 1 or more, and at least one of the model's projections".into(),
            ));
        }
        let mut len = 0;
        let sites = list.linears.iter().map(|linear| Site::new(linear, lora, &mut len)).collect();
        Ok(Self { lora: lora.clone(), len, sites, naming })
    }

    /// As PEFT starts: `A` uniform within `1 / sqrt(inputs)`, and `B` zero.
    pub fn initial_values(&self, seed: u64) -> Vec<f32> {
        let mut values = vec![0.0; self.len];
        for site in &self.sites {
            for Target { a, .. } in &site.targets {
                let key = random::key(&[seed, u64::from_le_bytes(*b"lora-A  "), a.start as u64]);
                values[a.clone()].copy_from_slice(&random::symmetric(key, a.len(), (site.inputs as f32).powf(-0.5)));
            }
        }
        values
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.sites.iter().flat_map(|site| &site.targets)
    }

    /// How many numbers [`Self::prepare`] makes.
    pub fn prepared_len(&self) -> usize {
        self.sites.iter().map(|site| self.lora.rank * site.targets.len() * (site.inputs + site.outputs)).sum()
    }

    /// For each linear layer, a copy of its adapters as the kernels read them.
    pub fn prepare(&self, kernels: &Kernels, parameters: &Tensor) -> Result<Vec<Option<LoraWeights>>> {
        let rank = self.lora.rank;
        let dtype = kernels.precision.dtype();
        let prepare = |site: &Site| -> Result<Option<LoraWeights>> {
            let Some(first) = site.targets.first() else { return Ok(None) };
            let ranks = rank * site.targets.len();
            // In f32 it would be a view, and a frozen reference would follow the updates.
            let down = parameters
                .narrow(0, first.a.start, ranks * site.inputs)?
                .force_contiguous()?
                .to_dtype(dtype)?
                .reshape((ranks, site.inputs))?;
            // Block-diagonal: each projection's outputs read its own ranks alone.
            let block = |target @ Target { columns, .. }: &Target| {
                self.scaled_up(parameters, target, dtype)?.pad_with_zeros(1, columns.start, site.outputs - columns.end)
            };
            let blocks = site.targets.iter().map(block).collect::<rollout_kernels::Result<Vec<_>>>()?;
            let up = Tensor::cat(&blocks, 0)?.t()?;
            Ok(Some(LoraWeights { down: kernels.linear.prepare(&down)?, up: kernels.linear.prepare(&up)? }))
        };
        if kernels.capabilities.concurrent_calls {
            kernels.run(|| self.sites.par_iter().map(prepare).collect())
        } else {
            self.sites.iter().map(prepare).collect()
        }
    }

    /// `s · Bᵀ`.
    fn scaled_up(&self, parameters: &Tensor, target: &Target, dtype: DType) -> rollout_kernels::Result<Tensor> {
        let scaled = (parameters.narrow(0, target.b.start, target.b.len())? * f64::from(self.lora.scale()))?;
        scaled.to_dtype(dtype)?.reshape((self.lora.rank, target.columns.len()))
    }

    /// For each linear layer, room for its adapters in the form that decoding reads, if the kernels have one.
    pub fn fuse(&self, kernels: &Kernels, linears: &mut [LinearWeights]) -> Result<Vec<Option<FusedLora>>> {
        let fuse = |(site, LinearWeights { weight, bias }): (&Site, &mut LinearWeights)| {
            if site.targets.is_empty() {
                return Ok(None);
            }
            Ok(FusedLora::new(kernels, weight, bias.as_ref(), &site.widths, self.lora.rank)?)
        };
        self.sites.iter().zip(linears).map(fuse).collect()
    }

    /// Copies the adapters into what [`Self::fuse`] made.
    pub fn update_fused(&self, kernels: &Kernels, fused: &[Option<FusedLora>], parameters: &Tensor) -> Result<()> {
        let dtype = kernels.precision.dtype();
        for (site, fused) in self.sites.iter().zip(fused) {
            let Some(fused) = fused else { continue };
            for target in &site.targets {
                let down = parameters.narrow(0, target.a.start, target.a.len())?.to_dtype(dtype)?;
                let down = down.reshape((self.lora.rank, site.inputs))?;
                fused.set(target.projection, &AdapterPart { down, up: self.scaled_up(parameters, target, dtype)? })?;
            }
        }
        Ok(())
    }

    /// Adds one linear layer's share to the gradient.
    pub fn add_gradient(&self, kernels: &Kernels, gradient: &Tensor, id: LinearId, values: LoraBackward) -> Result<()> {
        let Site { targets, inputs, .. } = &self.sites[id.0];
        let rank = self.lora.rank;
        let all_ranks = Columns(values.d_low_rank, 0..rank * targets.len());
        kernels.linear.add_outer(gradient, targets[0].a.start, 1.0, all_ranks, Columns(values.x, 0..*inputs))?;
        for (index, Target { b, columns, .. }) in targets.iter().enumerate() {
            let ranks = Columns(values.low_rank, index * rank..(index + 1) * rank);
            kernels.linear.add_outer(
                gradient,
                b.start,
                self.lora.scale(),
                ranks,
                Columns(values.dy, columns.clone()),
            )?;
        }
        Ok(())
    }

    /// Views of a buffer on the host, under the names and in the shapes that PEFT saves.
    pub fn named(&self, buffer: &Tensor) -> Result<Vec<(String, Tensor)>> {
        let buffer = buffer.to_device(&Device::Cpu)?;
        let matrix = |range: &Range<usize>| buffer.narrow(0, range.start, range.len())?.reshape((self.lora.rank, ()));
        let mut named = Vec::new();
        for Target { module, a, b, .. } in self.targets() {
            named.push((self.naming.name(module, 'A'), matrix(a)?));
            named.push((self.naming.name(module, 'B'), matrix(b)?.t()?.contiguous()?));
        }
        Ok(named)
    }
}
