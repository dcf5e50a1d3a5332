//! AdamW in one pass over its buffers.

use candle_core::Tensor;
use rayon::prelude::*;

use super::simd::{LANES, Lanes, with_lanes};
use super::storage::{read, write, write_bytes};
use super::{Cpu, TASK_ELEMENTS};
use crate::Result;
use crate::ops::dynamic_map::{DynamicMap, SIGNED, UNSIGNED};
use crate::ops::{AdamState, AdamState8Bit, AdamStep, MOMENT_BLOCK, Moment8Bit, Optimiser};

#[inline(always)]
fn update(parameters: &mut [f32], first: &mut [f32], second: &mut [f32], gradient: &[f32], step: AdamStep) {
    parameters.iter_mut().take(step.decayed).for_each(|parameter| *parameter *= step.decay);
    for (((parameter, first), second), gradient) in parameters.iter_mut().zip(first).zip(second).zip(gradient) {
        let gradient = gradient * step.gradient_scale;
        *first += (gradient - *first) * step.one_minus_beta1;
        *second += (gradient * gradient - *second) * step.one_minus_beta2;
        let spread = second.sqrt() * step.second_correction + step.epsilon;
        *parameter -= *first / spread * step.step_size;
    }
}

/// One block of a [`Moment8Bit`]: its codes and its absmax.
type Block<'a> = (&'a mut [u8], &'a mut f32);

fn write_moment(moment: &Moment8Bit, change: impl FnOnce(&mut [u8], &mut [f32]) -> Result<()>) -> Result<()> {
    write_bytes(&moment.codes, |codes| write(&moment.absmax, |absmax| change(codes, absmax)))
}

/// A short block is filled up with zeros.
#[inline(always)]
fn decode((codes, absmax): &Block, map: &DynamicMap) -> [f32; MOMENT_BLOCK] {
    let mut values = [0.0; MOMENT_BLOCK];
    for (value, &code) in values.iter_mut().zip(codes.iter()) {
        *value = map.levels[usize::from(code)] * **absmax;
    }
    values
}

#[inline(always)]
fn encode<V: Lanes>((codes, absmax): Block, map: &DynamicMap, values: &mut [f32; MOMENT_BLOCK]) {
    let mut largest = V::splat(0.0);
    for lanes in values.chunks_exact(LANES) {
        let lanes = V::read(lanes);
        largest = largest.max(lanes.max(V::splat(0.0).sub(lanes)));
    }
    *absmax = largest.to_array().into_iter().fold(0.0, f32::max);
    let divisor = absmax.max(f32::MIN_POSITIVE);
    for value in values.iter_mut() {
        *value /= divisor;
    }
    for (code, &share) in codes.iter_mut().zip(values.iter()) {
        *code = map.code(share);
    }
}

#[inline(always)]
fn update_block<V: Lanes>(parameters: &mut [f32], first: Block, second: Block, gradient: &[f32], step: AdamStep) {
    let mut wide_first = decode(&first, &SIGNED);
    let mut wide_second = decode(&second, &UNSIGNED);
    update(parameters, &mut wide_first, &mut wide_second, gradient, step);
    encode::<V>(first, &SIGNED, &mut wide_first);
    encode::<V>(second, &UNSIGNED, &mut wide_second);
}

impl Optimiser for Cpu {
    fn sum_of_squares(&self, gradient: &Tensor) -> Result<f64> {
        let gradient: &[f32] = &read(gradient)?;
        let of_chunk = |chunk: &[f32]| chunk.iter().map(|&value| f64::from(value).powi(2)).sum();
        // Collected first: a parallel sum would add in an order that depends on the threads.
        let sums: Vec<f64> = self.pool.install(|| gradient.par_chunks(TASK_ELEMENTS).map(of_chunk).collect());
        Ok(sums.iter().sum())
    }

    fn update(&self, state: &AdamState, gradient: &Tensor, step: &AdamStep) -> Result<()> {
        let gradient: &[f32] = &read(gradient)?;
        write(state.parameters, |parameters| {
            write(state.first_moment, |first| {
                write(state.second_moment, |second| {
                    let [parameters, first, second] =
                        [parameters, first, second].map(|all| all.par_chunks_mut(TASK_ELEMENTS));
                    let chunks = (parameters, first, second, gradient.par_chunks(TASK_ELEMENTS)).into_par_iter();
                    let task = |(index, (p, m, v, g))| update(p, m, v, g, step.skipping(index * TASK_ELEMENTS));
                    self.pool.install(|| chunks.enumerate().for_each(task));
                    Ok(())
                })
            })
        })
    }

    fn update_8bit(&self, state: &AdamState8Bit, gradient: &Tensor, step: &AdamStep) -> Result<()> {
        state.count(gradient)?;
        let gradient: &[f32] = &read(gradient)?;
        write(state.parameters, |parameters| {
            write_moment(state.first_moment, |first_codes, first_absmax| {
                write_moment(state.second_moment, |second_codes, second_absmax| {
                    let [first, second] = [(first_codes, first_absmax), (second_codes, second_absmax)]
                        .map(|(codes, absmax)| codes.par_chunks_mut(MOMENT_BLOCK).zip(absmax));
                    let blocks =
                        (parameters.par_chunks_mut(MOMENT_BLOCK), first, second, gradient.par_chunks(MOMENT_BLOCK));
                    let blocks = blocks.into_par_iter().with_min_len(TASK_ELEMENTS / MOMENT_BLOCK).enumerate();
                    self.pool.install(|| {
                        blocks.for_each(|(index, (p, m, v, g))| {
                            with_lanes!(self.isa, update_block(p, m, v, g, step.skipping(index * MOMENT_BLOCK)))
                        })
                    });
                    Ok(())
                })
            })
        })
    }
}
