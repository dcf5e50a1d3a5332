//! The trained parameters: low-rank adapters in one flat f32 buffer, with a gradient buffer of the same layout.

use std::ops::Range;
use std::str::FromStr;

use candle_core::{Device, Tensor};
use rollout_kernels::ops::{Adapter, Columns};
use rollout_kernels::{Kernels, random};

use crate::architecture::Architecture;
use crate::error::{Error, Result};

/// One of a layer's seven linear maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Projection {
    Query,
    Key,
    Value,
    Output,
    Gate,
    Up,
    Down,
}

impl Projection {
    pub const ALL: [Self; 7] = [Self::Query, Self::Key, Self::Value, Self::Output, Self::Gate, Self::Up, Self::Down];

    pub fn name(self) -> &'static str {
        ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"][self as usize]
    }

    /// Its module's name in transformers.
    pub(crate) fn module(self, layer: usize) -> String {
        let block = if matches!(self, Self::Gate | Self::Up | Self::Down) { "mlp" } else { "self_attn" };
        format!("model.layers.{layer}.{block}.{}", self.name())
    }

    /// `[outputs, inputs]`.
    pub(crate) fn shape(self, architecture: &Architecture) -> [usize; 2] {
        let &Architecture { hidden, intermediate, heads, kv_heads, head_dim, .. } = architecture;
        match self {
            Self::Query => [heads * head_dim, hidden],
            Self::Key | Self::Value => [kv_heads * head_dim, hidden],
            Self::Output => [hidden, heads * head_dim],
            Self::Gate | Self::Up => [intermediate, hidden],
            Self::Down => [hidden, intermediate],
        }
    }
}

impl FromStr for Projection {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|projection| projection.name() == name).ok_or_else(|| {
            Error::Input(format!("{name:?} is no projection. Choose from {}", Self::ALL.map(Self::name).join(", ")))
        })
    }
}

/// Projections that read the same input, and so run as one product.
#[derive(Clone, Copy)]
pub(crate) enum Fused {
    QueryKeyValue,
    Output,
    GateUp,
    Down,
}

impl Fused {
    pub const ALL: [Self; 4] = [Self::QueryKeyValue, Self::Output, Self::GateUp, Self::Down];

    pub fn projections(self) -> &'static [Projection] {
        match self {
            Self::QueryKeyValue => &[Projection::Query, Projection::Key, Projection::Value],
            Self::Output => &[Projection::Output],
            Self::GateUp => &[Projection::Gate, Projection::Up],
            Self::Down => &[Projection::Down],
        }
    }
}

/// Each target's weight `W` acts as `W + alpha / rank · B · A`.
#[derive(Clone, Debug)]
pub struct Lora {
    pub rank: usize,
    pub alpha: f32,
    pub targets: Vec<Projection>,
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
    /// The parameters as the kernels read them.
    prepared: Option<Adapter>,
}

impl Site {
    fn new(architecture: &Architecture, lora: &Lora, layer: usize, fused: Fused, used: &mut usize) -> Self {
        let inputs = fused.projections()[0].shape(architecture)[1];
        let mut take = |len: usize| {
            *used += len;
            *used - len..*used
        };
        let (mut outputs, mut targets) = (0, Vec::new());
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
        Self { inputs, outputs, targets, prepared: None }
    }
}

pub(crate) struct Adapters {
    pub lora: Lora,
    pub parameters: Tensor,
    pub gradient: Tensor,
    /// By layer, then in the order of [`Fused::ALL`].
    sites: Vec<Site>,
}

impl Adapters {
    /// Starts as PEFT does: `A` uniform within `1 / sqrt(inputs)`, and `B` zero.
    pub fn new(kernels: &Kernels, architecture: &Architecture, lora: &Lora, seed: u64) -> Result<Self> {
        if lora.rank == 0 || lora.targets.is_empty() {
            return Err(Error::Input("LoRA needs a rank of 1 or more, and at least one projection".into()));
        }
        let mut len = 0;
        let places = (0..architecture.layers).flat_map(|layer| Fused::ALL.map(|fused| (layer, fused)));
        let sites: Vec<_> =
            places.map(|(layer, fused)| Site::new(architecture, lora, layer, fused, &mut len)).collect();
        let mut values = vec![0.0; len];
        for site in &sites {
            for Target { a, .. } in &site.targets {
                let key = random::key(&[seed, u64::from_le_bytes(*b"lora-A  "), a.start as u64]);
                values[a.clone()].copy_from_slice(&random::symmetric(key, a.len(), (site.inputs as f32).powf(-0.5)));
            }
        }
        let parameters = Tensor::from_vec(values, len, &kernels.device)?;
        let mut adapters = Self { lora: lora.clone(), gradient: parameters.zeros_like()?, parameters, sites };
        adapters.prepare(kernels)?;
        Ok(adapters)
    }

    pub fn clear_gradient(&self) -> Result<()> {
        Ok(self.gradient.zero_set()?)
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.sites.iter().flat_map(|site| &site.targets)
    }

    fn scale(&self) -> f32 {
        self.lora.alpha / self.lora.rank as f32
    }

    fn site(&self, layer: usize, fused: Fused) -> &Site {
        &self.sites[layer * Fused::ALL.len() + fused as usize]
    }

    pub fn get(&self, layer: usize, fused: Fused) -> Option<&Adapter> {
        self.site(layer, fused).prepared.as_ref()
    }

    /// Hands the parameters to the kernels. Call it after every change to them.
    pub fn prepare(&mut self, kernels: &Kernels) -> Result<()> {
        let (rank, dtype) = (self.lora.rank, kernels.precision.dtype());
        let (plain, scaled) =
            (self.parameters.to_dtype(dtype)?, (&self.parameters * f64::from(self.scale()))?.to_dtype(dtype)?);
        for site in self.sites.iter_mut().filter(|site| !site.targets.is_empty()) {
            let ranks = rank * site.targets.len();
            let down = plain.narrow(0, site.targets[0].a.start, ranks * site.inputs)?.reshape((ranks, site.inputs))?;
            // Block-diagonal: each projection's outputs read its own ranks alone.
            let block = |Target { b, columns, .. }: &Target| {
                let block = scaled.narrow(0, b.start, b.len())?.reshape((rank, columns.len()))?;
                block.pad_with_zeros(1, columns.start, site.outputs - columns.end)
            };
            let up =
                Tensor::cat(&site.targets.iter().map(block).collect::<rollout_kernels::Result<Vec<_>>>()?, 0)?.t()?;
            site.prepared = Some(Adapter { down: kernels.linear.prepare(&down)?, up: kernels.linear.prepare(&up)? });
        }
        Ok(())
    }

    /// Adds one product's share to the gradient, from its input and low-rank value and the gradients that met them.
    pub fn add_gradient(
        &self,
        kernels: &Kernels,
        (layer, fused): (usize, Fused),
        [x, low_rank]: [&Tensor; 2],
        [dy, d_low_rank]: [&Tensor; 2],
    ) -> Result<()> {
        let (Site { targets, inputs, .. }, rank) = (self.site(layer, fused), self.lora.rank);
        let all_ranks = Columns(d_low_rank, 0..rank * targets.len());
        kernels.linear.add_outer(&self.gradient, targets[0].a.start, 1.0, all_ranks, Columns(x, 0..*inputs))?;
        for (index, Target { b, columns, .. }) in targets.iter().enumerate() {
            let ranks = Columns(low_rank, index * rank..(index + 1) * rank);
            kernels.linear.add_outer(&self.gradient, b.start, self.scale(), ranks, Columns(dy, columns.clone()))?;
        }
        Ok(())
    }

    /// Views of a buffer on the host, under the names and in the shapes that PEFT saves.
    pub fn named(&self, buffer: &Tensor) -> Result<Vec<(String, Tensor)>> {
        let buffer = buffer.to_device(&Device::Cpu)?;
        let matrix = |range: &Range<usize>| buffer.narrow(0, range.start, range.len())?.reshape((self.lora.rank, ()));
        let mut named = Vec::new();
        for target in self.targets() {
            named.push((target.peft_name('A'), matrix(&target.a)?));
            named.push((target.peft_name('B'), matrix(&target.b)?.t()?.contiguous()?));
        }
        Ok(named)
    }
}

impl Target {
    pub fn peft_name(&self, matrix: char) -> String {
        format!("base_model.model.{}.lora_{matrix}.weight", self.module)
    }
}
