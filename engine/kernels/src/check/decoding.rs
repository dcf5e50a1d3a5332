//! The short cuts that a GPU takes in decoding. Where one is faulty, decoding takes the way that training does.

use candle_core::{DType, Tensor, bail};

use super::{Inputs, Operation, Sizes};
use crate::Result;
use crate::gpu::{AdapterPart, FusedLora, Projected};
use crate::nf4::{self, Nf4};
use crate::ops::{Activation, LoraWeights, Part};

/// It is a path of the linear operation, so there is nothing to take.
pub(crate) const NF4_MATMUL: Operation = Operation { name: "4-bit matmul", exercise: nf4_matmul, take: |_, _| () };

pub(crate) const FUSED_LORA: Operation =
    Operation { name: "fused LoRA", exercise: fused_lora, take: |to, from| to.can_fuse_lora = from.can_fuse_lora };

/// One more than a block of the SwiGLU kernel takes.
const ROWS: usize = 9;

/// Enough that they are split among blocks, and ragged.
const NF4_INPUTS: usize = 9 * nf4::BLOCK;

/// More than one tile of rows and of outputs.
fn nf4_matmul(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let linear = &inputs.kernels.linear;
    let rank = inputs.sizes.rank;
    let quantised = |rows| Nf4::quantise(&inputs.floats(&[rows, NF4_INPUTS], 1.0)?).map(Part::Nf4);
    let weight = linear.prepare_4bit(vec![quantised(40)?, quantised(32)?], DType::BF16)?;
    let matrix = |shape: [usize; 2]| linear.prepare(&inputs.floats(&shape, 0.2)?.to_dtype(DType::BF16)?);
    let adapter = LoraWeights { down: matrix([rank, NF4_INPUTS])?, up: matrix([72, rank])? };
    Ok(vec![linear.forward(&inputs.activation(70, NF4_INPUTS)?, &weight, Some(&adapter))?.output])
}

#[derive(Clone, Copy, PartialEq)]
enum Base {
    Dense,
    /// With a bias too.
    Nf4,
}

/// Each kernel that can follow a linear layer with LoRA fused into it, against separate matmuls.
fn fused_lora(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let Sizes { hidden, intermediate, heads, .. } = inputs.sizes;
    let kernels = inputs.kernels;
    let angles = inputs.floats(&[ROWS, inputs.sizes.rotated()], 1.0)?;
    let norms = inputs.head_norms()?;
    let mut results = Vec::new();
    for base in [Base::Dense, Base::Nf4] {
        let qkv = project(inputs, base, &[heads.query_width(), heads.key_width(), heads.key_width()])?;
        for norms in [None].into_iter().chain(norms.iter().map(Some)) {
            results.push(qkv.rotary(kernels, &angles, heads, norms)?);
        }
        results.push(project(inputs, base, &[intermediate; 2])?.swiglu(kernels, Activation::Silu)?);
        let branch = project(inputs, base, &[hidden])?;
        let (sum, normed) = branch.add_and_norm(kernels, &inputs.activation(ROWS, hidden)?, &inputs.scale(hidden)?)?;
        results.extend([sum, normed, qkv.whole()?, branch.whole()?]);
    }
    results.push(project(inputs, Base::Dense, &[2 * intermediate])?.swiglu(kernels, Activation::GeluTanh)?);
    if let Some(heads) = inputs.sizes.delta_heads {
        // Its last two projections have an output for each head, so they may part within a chunk.
        let in_proj = |narrow| [heads.conv_width(), heads.value_width(), narrow, narrow];
        results.push(project(inputs, Base::Dense, &in_proj(heads.value))?.whole()?);
        results.push(project(inputs, Base::Nf4, &in_proj(heads.value.next_multiple_of(4)))?.whole()?);
    }
    Ok(results)
}

/// Of three projections, the second has no adapter.
fn project(inputs: &Inputs, base: Base, widths: &[usize]) -> Result<Projected> {
    let kernels = inputs.kernels;
    let rank = inputs.sizes.rank;
    let outputs = widths.iter().sum();
    let depth = if base == Base::Nf4 && widths.len() == 2 { NF4_INPUTS } else { 64 };
    let matrix =
        |rows, columns, terms: usize| inputs.floats(&[rows, columns], (terms as f32).powf(-0.5))?.to_dtype(DType::BF16);
    let x = inputs.activation(ROWS, depth)?;
    let dense = matrix(outputs, depth, depth)?;
    let mut weight = match base {
        Base::Dense => kernels.linear.prepare(&dense)?,
        Base::Nf4 => kernels.linear.prepare_4bit(vec![Part::Nf4(Nf4::quantise(&dense)?)], DType::BF16)?,
    };
    let bias = (base == Base::Nf4).then(|| inputs.floats(&[outputs], 1.0)).transpose()?;
    let mut adapters = Vec::new();
    for (index, &width) in widths.iter().enumerate().filter(|&(index, _)| (index, widths.len()) != (1, 3)) {
        adapters
            .push((index, AdapterPart { down: matrix(rank, depth, depth)?, up: (matrix(rank, width, rank)? * 2.0)? }));
    }

    if let Some(fused) = FusedLora::new(kernels, &mut weight, bias.as_ref(), widths, rank)? {
        adapters.iter().try_for_each(|(index, adapter)| fused.set(*index, adapter))?;
        let Some(projected) = fused.forward(&x)? else { bail!("{ROWS} rows are too many to fuse") };
        return Ok(projected);
    }
    let mut output = kernels.linear.forward(&x, &weight, None)?.output.to_dtype(DType::F32)?;
    for (index, AdapterPart { down, up }) in adapters {
        let low_rank = kernels.linear.forward(&x, &kernels.linear.prepare(&down)?, None)?.output;
        let term = low_rank.to_dtype(DType::F32)?.matmul(&up.to_dtype(DType::F32)?)?;
        let before = widths[..index].iter().sum();
        output = (output + term.pad_with_zeros(1, before, outputs - before - widths[index])?)?;
    }
    if let Some(bias) = bias {
        output = output.broadcast_add(&bias)?;
    }
    Ok(Projected::Whole(output.to_dtype(DType::BF16)?))
}
