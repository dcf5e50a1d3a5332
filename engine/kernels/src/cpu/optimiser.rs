//! AdamW in one pass over its buffers.

use candle_core::Tensor;
use rayon::prelude::*;

use super::storage::{read, write};
use super::{Cpu, TASK_ELEMENTS};
use crate::Result;
use crate::ops::{AdamState, AdamStep, Optimiser};

fn update(parameters: &mut [f32], first: &mut [f32], second: &mut [f32], gradient: &[f32], step: AdamStep) {
    for (((parameter, first), second), gradient) in parameters.iter_mut().zip(first).zip(second).zip(gradient) {
        let gradient = gradient * step.gradient_scale;
        *first += (gradient - *first) * step.first_rate;
        *second += (gradient * gradient - *second) * step.second_rate;
        let spread = second.sqrt() * step.second_correction + step.epsilon;
        *parameter = *parameter * step.decay - *first / spread * step.step_size;
    }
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
                    self.pool.install(|| chunks.for_each(|(p, m, v, g)| update(p, m, v, g, *step)));
                    Ok(())
                })
            })
        })
    }
}
