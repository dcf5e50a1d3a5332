//! The trained parameters and their gradient in the host's memory, a piece at a time, for other processes.

use candle_core::Tensor;

use crate::error::Result;
use crate::policy::Policy;

/// 16 MiB, so that a full fine-tuning needs no second copy of its gradient.
const PIECE: usize = 1 << 22;

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
}

fn visit(buffer: &Tensor, access: Access, mut visitor: impl FnMut(&mut [f32])) -> Result<()> {
    for start in (0..buffer.elem_count()).step_by(PIECE) {
        let len = PIECE.min(buffer.elem_count() - start);
        // From a GPU, a view alone would bring all of its storage along.
        let mut values = buffer.narrow(0, start, len)?.force_contiguous()?.to_vec1()?;
        visitor(&mut values);
        if access == Access::Write {
            buffer.slice_set(&Tensor::from_vec(values, len, buffer.device())?, 0, start)?;
        }
    }
    Ok(())
}

/// Policies of one shape are cut into the same pieces.
impl Policy {
    pub fn modify_gradient(&mut self, change: impl FnMut(&mut [f32])) -> Result<()> {
        visit(&self.trained.gradient, Access::Write, change)
    }

    /// `read` gets copies.
    pub fn read_parameters(&self, read: impl FnMut(&mut [f32])) -> Result<()> {
        visit(&self.trained.parameters, Access::Read, read)
    }

    /// Stands for an update, and so clears the gradient.
    pub fn write_parameters(&mut self, write: impl FnMut(&mut [f32])) -> Result<()> {
        visit(&self.trained.parameters, Access::Write, write)?;
        self.trained.clear_gradient()?;
        self.prepare_weights()
    }
}
