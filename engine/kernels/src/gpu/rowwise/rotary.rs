//! The rotary embedding, with the norms of the queries and of the keys.

use candle_core::DType::{BF16, F32};
use candle_core::{Device, Tensor, bail};

use super::{Projection, SMALL_BLOCK};
use crate::Result;
use crate::gpu::attention::{check_heads, sized};
use crate::gpu::{Argument, Gpu, expect};
use crate::ops::{HeadNorms, Heads, Rotary};

pub(in crate::gpu) const ROTATIONS_SERVED: &str = "the rotated part of a head must be a multiple of 4";

pub(in crate::gpu) fn serves_rotation(heads: Heads, rotated: usize) -> bool {
    rotated.is_multiple_of(4) && (1..=heads.dim).contains(&rotated)
}

/// What all of the kernels take, checked against each other.
struct Rotation<'a> {
    rows: usize,
    angles: &'a Tensor,
    rotated: usize,
    heads: Heads,
    norms: Option<&'a HeadNorms>,
    norms_all_heads: bool,
}

impl<'a> Rotation<'a> {
    fn of(qkv: Projection, angles: &'a Tensor, heads: Heads, norms: Option<&'a HeadNorms>) -> Result<Self> {
        let rows = qkv.rows;
        let rotated = angles.dim(1)?;
        check_heads(heads)?;
        qkv.expect(rows, heads.fused_width())?;
        expect([angles], &[rows, rotated], F32)?;
        if !serves_rotation(heads, rotated) {
            bail!("{ROTATIONS_SERVED}");
        }
        let norms_all_heads = norms.is_some_and(|norms| norms.query.weight.elem_count() != heads.dim);
        if let Some(HeadNorms { query, key }) = norms {
            let widths = if norms_all_heads { [heads.query_width(), heads.key_width()] } else { [heads.dim; 2] };
            expect([&query.weight], &widths[..1], F32)?;
            expect([&key.weight], &widths[1..], F32)?;
        }
        Ok(Self { rows, angles, rotated, heads, norms, norms_all_heads })
    }

    /// A warp for each head.
    fn grid(&self) -> [usize; 2] {
        [self.rows, (self.heads.query + 2 * self.heads.key_value).div_ceil(SMALL_BLOCK / 32)]
    }

    fn tables(&self) -> [Argument<'a>; 3] {
        let (query, key) = self.norms.map(|norms| (&norms.query.weight, &norms.key.weight)).unzip();
        [self.angles.into(), query.into(), key.into()]
    }

    fn epsilons(&self) -> [Argument<'a>; 2] {
        self.norms.map_or([0.0; 2], |norms| [norms.query.epsilon, norms.key.epsilon]).map(Argument::Float)
    }

    fn sizes(&self) -> [Argument<'a>; 4] {
        [self.heads.query, self.heads.key_value, self.heads.dim, self.rotated].map(Argument::Int)
    }
}

impl Gpu {
    /// What a norm over all heads needs of the other heads, if the norms are such.
    fn norm_means(&self, qkv: Projection, d_qkv_rope: Option<&Tensor>, rotation: &Rotation) -> Result<Option<Tensor>> {
        if !rotation.norms_all_heads {
            return Ok(None);
        }
        let Projection { values, up, bias, rows, stride, rank, .. } = qkv;
        let means = self.output(&[rows, 2, 2], F32)?;
        let tensors = [Some(&means), Some(values), up, bias, d_qkv_rope].map(Argument::Pointer);
        let arguments = [&tensors[..], &rotation.tables(), &[stride.into(), rank.into()], &rotation.sizes()];
        // SAFETY: `Rotation::of` checked the shapes.
        unsafe { self.driver.launch("head_norm_means", [rows, 2], SMALL_BLOCK, &arguments.concat()) }?;
        Ok(Some(means))
    }

    pub(in crate::gpu) fn rotary(
        &self,
        qkv: Projection,
        angles: &Tensor,
        heads: Heads,
        norms: Option<&HeadNorms>,
    ) -> Result<Tensor> {
        let rotation = Rotation::of(qkv, angles, heads, norms)?;
        let Projection { values, up, bias, rows, stride, rank, .. } = qkv;
        let means = self.norm_means(qkv, None, &rotation)?;
        let output = self.activation(rows, heads.fused_width())?;
        let arguments = [
            &[Some(&output), Some(values), up, bias].map(Argument::Pointer)[..],
            &rotation.tables(),
            &[means.as_ref().into(), stride.into(), rank.into()],
            &rotation.epsilons(),
            &rotation.sizes(),
        ];
        // SAFETY: `Rotation::of` checked the shapes.
        unsafe {
            self.driver.launch(&sized("rotary_forward", heads), rotation.grid(), SMALL_BLOCK, &arguments.concat())
        }?;
        Ok(output)
    }
}

impl Rotary for Gpu {
    fn angles(&self, positions: &[u32], frequencies: &[f32], scale: f32, device: &Device) -> Result<Tensor> {
        let grid = [positions.len(), 1];
        let pairs = frequencies.len();
        let angles = self.output(&[positions.len(), 2 * pairs], F32)?;
        let positions = Tensor::new(positions, device)?;
        let frequencies = Tensor::new(frequencies, device)?;
        // SAFETY: the tensors were made with these sizes.
        unsafe { launch!(self, "rotary_angles", grid, 64, [&angles, &positions, &frequencies, scale, pairs]) }?;
        Ok(angles)
    }

    fn forward(&self, qkv: &Tensor, angles: &Tensor, heads: Heads, norms: Option<&HeadNorms>) -> Result<Tensor> {
        self.rotary(Projection::whole(qkv)?, angles, heads, norms)
    }

    fn backward(
        &self,
        d_qkv_rope: &Tensor,
        angles: &Tensor,
        heads: Heads,
        norms: Option<(&HeadNorms, &Tensor)>,
    ) -> Result<Tensor> {
        let (norms, qkv) = norms.unzip();
        let rotation = Rotation::of(Projection::whole(d_qkv_rope)?, angles, heads, norms)?;
        expect(qkv, d_qkv_rope.dims(), BF16)?;
        let means = match qkv {
            Some(qkv) => self.norm_means(Projection::whole(qkv)?, Some(d_qkv_rope), &rotation)?,
            None => None,
        };
        let d_qkv = self.activation(rotation.rows, heads.fused_width())?;
        let arguments = [
            &[Some(&d_qkv), Some(d_qkv_rope), qkv].map(Argument::Pointer)[..],
            &rotation.tables(),
            &[means.as_ref().into()],
            &rotation.epsilons(),
            &rotation.sizes(),
        ];
        // SAFETY: the shapes were checked above.
        unsafe {
            self.driver.launch(&sized("rotary_backward", heads), rotation.grid(), SMALL_BLOCK, &arguments.concat())
        }?;
        Ok(d_qkv)
    }
}
