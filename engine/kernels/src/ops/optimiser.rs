//! The AdamW update, on flat f32 buffers, with moments in 32 or 8 bits.

use candle_core::{DType, Device, Tensor, bail};

use super::Reference;
use super::dynamic_map::{DynamicMap, SIGNED, UNSIGNED};
use crate::Result;

/// This many neighbours in an 8-bit moment share a scale.
pub const MOMENT_BLOCK: usize = 256;

/// The reference works on this many parameters at a time, which bounds its temporaries.
const PIECE: usize = 4096 * MOMENT_BLOCK;

/// The buffers that an update changes in place.
pub struct AdamState<'a> {
    pub parameters: &'a Tensor,
    pub first_moment: &'a Tensor,
    pub second_moment: &'a Tensor,
}

/// A moment in one byte for each parameter.
#[derive(Clone)]
pub struct Moment8Bit {
    /// u8 indices into a dynamic map.
    pub codes: Tensor,
    /// The largest magnitude in each block, in f32. The last block may be short.
    pub absmax: Tensor,
}

impl Moment8Bit {
    pub fn zeros(count: usize, device: &Device) -> Result<Self> {
        let absmax = Tensor::zeros(count.div_ceil(MOMENT_BLOCK), DType::F32, device)?;
        Ok(Self { codes: Tensor::zeros(count, DType::U8, device)?, absmax })
    }
}

pub struct AdamState8Bit<'a> {
    pub parameters: &'a Tensor,
    pub first_moment: &'a Moment8Bit,
    pub second_moment: &'a Moment8Bit,
}

impl AdamState8Bit<'_> {
    /// The number of parameters, if all the buffers agree on it.
    pub(crate) fn count(&self, gradient: &Tensor) -> Result<usize> {
        let count = gradient.dims1()?;
        let mut needs = vec![(self.parameters, count, DType::F32), (gradient, count, DType::F32)];
        for Moment8Bit { codes, absmax } in [self.first_moment, self.second_moment] {
            needs.extend([(codes, count, DType::U8), (absmax, count.div_ceil(MOMENT_BLOCK), DType::F32)]);
        }
        for (tensor, length, dtype) in needs {
            if tensor.dims() != [length] || tensor.dtype() != dtype {
                bail!("AdamW needs [{length}] of {dtype:?}, and got {:?} of {:?}", tensor.dims(), tensor.dtype());
            }
        }
        Ok(count)
    }
}

/// The constants of one update, worked out in f64 by the caller.
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    /// The clipping factor.
    pub gradient_scale: f32,
    /// `1 - beta1`.
    pub one_minus_beta1: f32,
    /// `1 - beta2`.
    pub one_minus_beta2: f32,
    /// `1 - learning_rate · weight_decay`.
    pub decay: f32,
    /// Only this many leading parameters decay.
    pub decayed: usize,
    /// `learning_rate / (1 - beta1^step)`.
    pub step_size: f32,
    /// `1 / sqrt(1 - beta2^step)`.
    pub second_correction: f32,
    pub epsilon: f32,
}

impl AdamStep {
    /// The same step for the parameters from `start` on.
    pub(crate) fn skipping(&self, start: usize) -> Self {
        Self { decayed: self.decayed.saturating_sub(start), ..*self }
    }
}

pub trait Optimiser: Send + Sync {
    fn sum_of_squares(&self, gradient: &Tensor) -> Result<f64>;

    fn update(&self, state: &AdamState, gradient: &Tensor, step: &AdamStep) -> Result<()>;

    /// The parameters move by the new moments in f32, which are rounded only to be stored.
    fn update_8bit(&self, state: &AdamState8Bit, gradient: &Tensor, step: &AdamStep) -> Result<()>;
}

/// The start and length of each piece.
fn pieces(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).step_by(PIECE).map(move |start| (start, PIECE.min(count - start)))
}

/// Updates the parameters from `start` on, given their moments. Returns the new moments.
fn update_piece(
    parameters: &Tensor,
    gradient: &Tensor,
    start: usize,
    [first, second]: [Tensor; 2],
    step: &AdamStep,
) -> Result<[Tensor; 2]> {
    let length = first.elem_count();
    let towards = |from: &Tensor, to: &Tensor, rate: f32| from + ((to - from)? * f64::from(rate))?;
    let gradient = (gradient.narrow(0, start, length)? * f64::from(step.gradient_scale))?;
    let first = towards(&first, &gradient, step.one_minus_beta1)?;
    let second = towards(&second, &gradient.sqr()?, step.one_minus_beta2)?;
    let spread = second.sqrt()?.affine(step.second_correction.into(), step.epsilon.into())?;
    let change = ((&first / spread)? * f64::from(step.step_size))?;
    let decayed = step.skipping(start).decayed.min(length);
    if decayed > 0 {
        parameters.slice_set(&(parameters.narrow(0, start, decayed)? * f64::from(step.decay))?, 0, start)?;
    }
    parameters.slice_set(&(parameters.narrow(0, start, length)? - change)?, 0, start)?;
    Ok([first, second])
}

/// One value for each block, repeated for `length` elements.
fn per_element(of_block: &Tensor, length: usize) -> Result<Tensor> {
    of_block.unsqueeze(1)?.broadcast_as((of_block.elem_count(), MOMENT_BLOCK))?.flatten_all()?.narrow(0, 0, length)
}

fn decode(moment: &Moment8Bit, map: &DynamicMap, start: usize, length: usize) -> Result<Tensor> {
    let codes = moment.codes.narrow(0, start, length)?.to_dtype(DType::U32)?;
    let absmax = moment.absmax.narrow(0, start / MOMENT_BLOCK, length.div_ceil(MOMENT_BLOCK))?;
    Tensor::new(&map.levels, codes.device())?.index_select(&codes, 0)? * per_element(&absmax, length)?
}

fn encode(moment: &Moment8Bit, map: &DynamicMap, start: usize, values: &Tensor) -> Result<()> {
    let length = values.elem_count();
    let padded = values.pad_with_zeros(0, 0, length.next_multiple_of(MOMENT_BLOCK) - length)?;
    let absmax = padded.abs()?.reshape(((), MOMENT_BLOCK))?.max(1)?;
    let shares = (values / per_element(&absmax.maximum(f32::MIN_POSITIVE)?, length)?)?;
    // A binary search for the number of bounds below each share.
    let bounds = Tensor::new(&map.bounds, values.device())?;
    let mut codes = values.zeros_like()?;
    for stride in [128.0, 64.0, 32.0, 16.0, 8.0, 4.0, 2.0, 1.0] {
        let bound = bounds.index_select(&(&codes + (stride - 1.0))?.to_dtype(DType::U32)?, 0)?;
        codes = (codes + (shares.gt(&bound)?.to_dtype(DType::F32)? * stride)?)?;
    }
    moment.codes.slice_set(&codes.to_dtype(DType::U8)?, 0, start)?;
    moment.absmax.slice_set(&absmax, 0, start / MOMENT_BLOCK)
}

impl Optimiser for Reference {
    fn sum_of_squares(&self, gradient: &Tensor) -> Result<f64> {
        let of_piece = |(start, length)| -> Result<f64> {
            gradient.narrow(0, start, length)?.to_dtype(DType::F64)?.sqr()?.sum_all()?.to_scalar()
        };
        pieces(gradient.dims1()?).map(of_piece).sum()
    }

    fn update(&self, state: &AdamState, gradient: &Tensor, step: &AdamStep) -> Result<()> {
        for (start, length) in pieces(gradient.dims1()?) {
            let old = [state.first_moment.narrow(0, start, length)?, state.second_moment.narrow(0, start, length)?];
            let [first, second] = update_piece(state.parameters, gradient, start, old, step)?;
            state.first_moment.slice_set(&first, 0, start)?;
            state.second_moment.slice_set(&second, 0, start)?;
        }
        Ok(())
    }

    fn update_8bit(&self, state: &AdamState8Bit, gradient: &Tensor, step: &AdamStep) -> Result<()> {
        let &AdamState8Bit { parameters, first_moment, second_moment } = state;
        for (start, length) in pieces(state.count(gradient)?) {
            let old = [decode(first_moment, &SIGNED, start, length)?, decode(second_moment, &UNSIGNED, start, length)?];
            let [first, second] = update_piece(parameters, gradient, start, old, step)?;
            encode(first_moment, &SIGNED, start, &first)?;
            encode(second_moment, &UNSIGNED, start, &second)?;
        }
        Ok(())
    }
}
