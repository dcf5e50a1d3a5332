//! Matmuls, through the driver's matrix library.

use candle_core::{DType, Tensor, bail};

use super::nf4_matmul::Nf4Matrix;
use super::{Gemm, Gpu, View, expect, rowwise::chunks};
use crate::Result;
use crate::ops::{Columns, Linear, LinearOutput, LoraWeights, Matrix, Part, Weights};

/// A whole bf16 matrix, and its rows and columns as the matmul reads them.
fn whole(tensor: &Tensor, transposed: bool) -> Result<(View<'_>, usize, usize)> {
    let (rows, columns) = tensor.dims2()?;
    expect([tensor], &[rows, columns], DType::BF16)?;
    let view = View { tensor, offset: 0, stride: columns, transposed };
    Ok(if transposed { (view, columns, rows) } else { (view, rows, columns) })
}

impl Gpu {
    /// `x · weight`, or `x · weightᵀ`, as a new tensor of `dtype` or added to `onto`.
    pub(super) fn matmul(
        &self,
        x: &Tensor,
        weight: &Tensor,
        transposed: bool,
        dtype: DType,
        onto: Option<Tensor>,
    ) -> Result<Tensor> {
        let (left, rows, depth) = whole(x, false)?;
        let (right, weight_depth, columns) = whole(weight, transposed)?;
        if depth != weight_depth {
            bail!("the shapes of a matmul do not fit");
        }
        let accumulate = onto.is_some();
        let output = onto.map_or_else(|| self.output(&[rows, columns], dtype), Ok)?;
        expect([&output], &[rows, columns], dtype)?;
        let result = View { tensor: &output, offset: 0, stride: columns, transposed: false };
        // SAFETY: each view is a whole tensor of the checked shape.
        unsafe { self.driver.gemm(&Gemm { result, left, right, rows, depth, columns, scale: 1.0, accumulate }) }?;
        Ok(output)
    }

    /// The adapter's term comes first: the large matmul then adds to it while it has arithmetic to hide that behind.
    fn adapted(
        &self,
        x: &Tensor,
        whole: &Matrix,
        halves: Option<[&Matrix; 2]>,
        transposed: bool,
    ) -> Result<LinearOutput> {
        let matmul = |x: &Tensor, weight: &Matrix, onto| {
            let multiply = |weight: &Tensor| self.matmul(x, weight, transposed, DType::BF16, onto);
            match &weight.0 {
                Weights::Stack(stack) => self.with_dequantised(stack, multiply),
                _ => multiply(weight.dense()?),
            }
        };
        let Some([first, second]) = halves else {
            return Ok(LinearOutput { output: matmul(x, whole, None)?, low_rank: None });
        };
        let low_rank = matmul(x, first, None)?;
        Ok(LinearOutput { output: matmul(x, whole, Some(matmul(&low_rank, second, None)?))?, low_rank: Some(low_rank) })
    }
}

impl Linear for Gpu {
    fn prepare(&self, weight: &Tensor) -> Result<Matrix> {
        Ok(Matrix(Weights::Dense(weight.to_device(self.driver.device())?.contiguous()?)))
    }

    fn prepare_4bit(&self, parts: Vec<Part>, dtype: DType) -> Result<Matrix> {
        Ok(Matrix(Weights::Stack(self.stack(parts, dtype)?)))
    }

    fn lookup(&self, table: &Matrix, ids: &Tensor, scale: f32) -> Result<Tensor> {
        let (table, _, width) = whole(table.dense()?, false)?;
        let rows = ids.dims1()?;
        expect([ids], &[rows], DType::U32)?;
        let output = self.activation(rows, width)?;
        let threads = chunks(width)?.threads;
        // SAFETY: the policy checks every id against the vocabulary, and the sampler gives no others.
        unsafe { launch!(self, "look_up", [rows, 1], threads, [&output, table.tensor, ids, scale, width]) }?;
        Ok(output)
    }

    fn forward(&self, x: &Tensor, weight: &Matrix, adapter: Option<&LoraWeights>) -> Result<LinearOutput> {
        let direct = match &weight.0 {
            Weights::Stack(stack) if x.dim(0)? <= Nf4Matrix::MAX_ROWS => Nf4Matrix::of(self, stack),
            _ => None,
        };
        let Some(matrix) = direct else {
            return self.adapted(x, weight, adapter.map(|LoraWeights { down, up }| [down, up]), true);
        };
        let output = self.matmul_nf4(x, &matrix, None)?;
        let Some(LoraWeights { down, up }) = adapter else { return Ok(LinearOutput { output, low_rank: None }) };
        let low_rank = self.matmul(x, down.dense()?, true, DType::BF16, None)?;
        let output = self.matmul(&low_rank, up.dense()?, true, DType::BF16, Some(output))?;
        Ok(LinearOutput { output, low_rank: Some(low_rank) })
    }

    fn logits(&self, x: &Tensor, weight: &Matrix) -> Result<Tensor> {
        self.matmul(x, weight.dense()?, true, DType::F32, None)
    }

    fn backward(&self, dy: &Tensor, weight: &Matrix, adapter: Option<&LoraWeights>) -> Result<LinearOutput> {
        self.adapted(dy, weight, adapter.map(|LoraWeights { down, up }| [up, down]), false)
    }

    fn add_outer(&self, gradient: &Tensor, offset: usize, scale: f32, left: Columns, right: Columns) -> Result<()> {
        let Columns(left, rows) = left;
        let Columns(right, columns) = right;
        let (left, left_width, depth) = whole(left, true)?;
        let (right, right_depth, right_width) = whole(right, false)?;
        expect([gradient], &[gradient.elem_count()], DType::F32)?;
        let end = offset + rows.len() * columns.len();
        if depth != right_depth || rows.end > left_width || columns.end > right_width || end > gradient.elem_count() {
            bail!("the shapes of a weight's gradient do not fit");
        }
        let matmul = Gemm {
            result: View { tensor: gradient, offset, stride: columns.len(), transposed: false },
            left: View { offset: rows.start, ..left },
            right: View { offset: columns.start, ..right },
            rows: rows.len(),
            depth,
            columns: columns.len(),
            scale,
            accumulate: true,
        };
        // SAFETY: the three ranges were checked above.
        unsafe { self.driver.gemm(&matmul) }
    }
}
