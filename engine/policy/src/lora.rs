//! Low-rank adapters: where they lie in the flat buffers, and their gradient.

use std::ops::Range;

use candle_core::{Device, Tensor};
use rayon::prelude::*;
use rollout_kernels::ops::{Columns, LoraWeights};
use rollout_kernels::{Kernels, random};

use crate::architecture::Architecture;
use crate::error::{Error, Result};
use crate::peft::peft_name;
use crate::projection::{Fused, Projection};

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

/// Where one projection's adapter lies in the buffers.
pub(crate) struct Target {
    pub module: String,
    /// Its outputs among those of the fused product.
    pub columns: Range<usize>,
    /// `A` as `[rank, inputs]`.
    pub a: Range<usize>,
    /// `B` transposed, as `[rank, outputs]`.
    pub b: Range<usize>,
}

/// The adapters of one fused product. Their `A`s lie side by side, and so form one matrix.
struct Site {
    inputs: usize,
    outputs: usize,
    targets: Vec<Target>,
}

impl Site {
    fn new(architecture: &Architecture, lora: &Lora, layer: usize, fused: Fused, used: &mut usize) -> Self {
        let inputs = fused.projections()[0].shape(architecture)[1];
        let mut take = |len: usize| {
            *used += len;
            *used - len..*used
        };
        let mut outputs = 0;
        let mut targets = Vec::new();
        for projection in fused.projections() {
            let columns = outputs..outputs + projection.shape(architecture)[0];
            outputs = columns.end;
            if lora.targets.contains(projection) {
                targets.push(Target {
                    module: projection.module(layer),
                    columns,
                    a: take(lora.rank * inputs),
                    b: 0..0,
                });
            }
        }
        for target in &mut targets {
            target.b = take(lora.rank * target.columns.len());
        }
        Self { inputs, outputs, targets }
    }
}

pub(crate) struct Sites {
    pub lora: Lora,
    pub len: usize,
    /// By [`Fused::site`].
    sites: Vec<Site>,
    is_text_tower: bool,
}

impl Sites {
    pub fn new(architecture: &Architecture, lora: &Lora) -> Result<Self> {
        if lora.rank == 0 || lora.targets.is_empty() {
            return Err(Error::Input("LoRA needs a rank of 1 or more, and at least one projection".into()));
        }
        let mut len = 0;
        let places = (0..architecture.layers).flat_map(|layer| Fused::ALL.map(|fused| (layer, fused)));
        let sites = places.map(|(layer, fused)| Site::new(architecture, lora, layer, fused, &mut len)).collect();
        Ok(Self { lora: lora.clone(), len, sites, is_text_tower: architecture.is_text_tower })
    }

    /// As PEFT starts: `A` uniform within `1 / sqrt(inputs)`, and `B` zero.
    pub fn first_values(&self, seed: u64) -> Vec<f32> {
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

    /// A copy of the parameters as the kernels read them.
    pub fn prepare(&self, kernels: &Kernels, parameters: &Tensor) -> Result<Vec<Option<LoraWeights>>> {
        let rank = self.lora.rank;
        let dtype = kernels.precision.dtype();
        let [plain, scaled] = [1.0, self.lora.scale()].map(|scale| (parameters * f64::from(scale))?.to_dtype(dtype));
        let plain = plain?;
        let scaled = scaled?;
        let prepare = |site: &Site| -> Result<LoraWeights> {
            let ranks = rank * site.targets.len();
            let down = plain.narrow(0, site.targets[0].a.start, ranks * site.inputs)?.reshape((ranks, site.inputs))?;
            // Block-diagonal: each projection's outputs read its own ranks alone.
            let block = |Target { b, columns, .. }: &Target| {
                let block = scaled.narrow(0, b.start, b.len())?.reshape((rank, columns.len()))?;
                block.pad_with_zeros(1, columns.start, site.outputs - columns.end)
            };
            let up =
                Tensor::cat(&site.targets.iter().map(block).collect::<rollout_kernels::Result<Vec<_>>>()?, 0)?.t()?;
            Ok(LoraWeights { down: kernels.linear.prepare(&down)?, up: kernels.linear.prepare(&up)? })
        };
        let prepare = |site: &Site| (!site.targets.is_empty()).then(|| prepare(site)).transpose();
        // One thread drives a GPU.
        if kernels.driver().is_some() {
            return self.sites.iter().map(prepare).collect();
        }
        kernels.run(|| self.sites.par_iter().map(prepare).collect())
    }

    /// Adds one product's share to the gradient, from its input and low-rank value and the gradients that met them.
    pub fn add_gradient(
        &self,
        kernels: &Kernels,
        gradient: &Tensor,
        site: usize,
        [x, low_rank]: [&Tensor; 2],
        [dy, d_low_rank]: [&Tensor; 2],
    ) -> Result<()> {
        let Site { targets, inputs, .. } = &self.sites[site];
        let rank = self.lora.rank;
        let all_ranks = Columns(d_low_rank, 0..rank * targets.len());
        kernels.linear.add_outer(gradient, targets[0].a.start, 1.0, all_ranks, Columns(x, 0..*inputs))?;
        for (index, Target { b, columns, .. }) in targets.iter().enumerate() {
            let ranks = Columns(low_rank, index * rank..(index + 1) * rank);
            kernels.linear.add_outer(gradient, b.start, self.lora.scale(), ranks, Columns(dy, columns.clone()))?;
        }
        Ok(())
    }

    /// Views of a buffer on the host, under the names and in the shapes that PEFT saves.
    pub fn named(&self, buffer: &Tensor) -> Result<Vec<(String, Tensor)>> {
        let buffer = buffer.to_device(&Device::Cpu)?;
        let matrix = |range: &Range<usize>| buffer.narrow(0, range.start, range.len())?.reshape((self.lora.rank, ()));
        let mut named = Vec::new();
        for Target { module, a, b, .. } in self.targets() {
            named.push((peft_name(module, 'A', self.is_text_tower), matrix(a)?));
            named.push((peft_name(module, 'B', self.is_text_tower), matrix(b)?.t()?.contiguous()?));
        }
        Ok(named)
    }
}
