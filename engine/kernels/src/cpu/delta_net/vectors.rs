//! Small f32 arithmetic on rows of any width.

use crate::cpu::simd::{LANES, Lanes};

/// `x *= factor`.
#[inline(always)]
pub fn scale<V: Lanes>(x: &mut [f32], factor: f32) {
    for x in x.chunks_mut(LANES) {
        V::read(x).mul(V::splat(factor)).write(x);
    }
}

/// `sum += factor · x`.
#[inline(always)]
pub fn add_scaled<V: Lanes>(sum: &mut [f32], factor: f32, x: &[f32]) {
    for (sum, x) in sum.chunks_mut(LANES).zip(x.chunks(LANES)) {
        V::read(x).mul_add(V::splat(factor), V::read(sum)).write(sum);
    }
}

/// `sum += a · b`, element by element.
#[inline(always)]
pub fn add_products<V: Lanes>(sum: &mut [f32], a: &[f32], b: &[f32]) {
    for ((sum, a), b) in sum.chunks_mut(LANES).zip(a.chunks(LANES)).zip(b.chunks(LANES)) {
        V::read(a).mul_add(V::read(b), V::read(sum)).write(sum);
    }
}

/// A matrix in row-major order, read as it is or transposed.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    values: &'a [f32],
    row_stride: usize,
    column_stride: usize,
}

impl<'a> Left<'a> {
    pub fn plain(values: &'a [f32], width: usize) -> Self {
        Self { values, row_stride: width, column_stride: 1 }
    }

    /// `width` is that of the stored rows.
    pub fn transposed(values: &'a [f32], width: usize) -> Self {
        Self { values, row_stride: 1, column_stride: width }
    }
}

/// `sum += left · right`, where the rows of `sum` and of `right` are `width` wide.
#[inline(always)]
pub fn add_matmul<V: Lanes>(sum: &mut [f32], left: Left, right: &[f32], width: usize) {
    const ROWS: usize = 4;
    let (whole, rest) = sum.split_at_mut(sum.len() / (ROWS * width) * ROWS * width);
    for (index, tile) in whole.chunks_mut(ROWS * width).enumerate() {
        add_rows::<V, ROWS>(tile, index * ROWS, left, right);
    }
    for (index, row) in rest.chunks_mut(width).enumerate() {
        add_rows::<V, 1>(row, whole.len() / width + index, left, right);
    }
}

#[inline(always)]
fn add_rows<V: Lanes, const ROWS: usize>(sum: &mut [f32], first_row: usize, left: Left, right: &[f32]) {
    let width = sum.len() / ROWS;
    let mut column = 0;
    while V::TILE_VECTORS > 1 && column + 2 * LANES <= width {
        add_tile::<V, ROWS, 2>(sum, [first_row, column], LANES, left, right);
        column += 2 * LANES;
    }
    while column < width {
        add_tile::<V, ROWS, 1>(sum, [first_row, column], LANES.min(width - column), left, right);
        column += LANES;
    }
}

/// Each of the tile's vectors has `count` lanes in use.
#[inline(always)]
fn add_tile<V: Lanes, const ROWS: usize, const VECTORS: usize>(
    sum: &mut [f32],
    [first_row, column]: [usize; 2],
    count: usize,
    left: Left,
    right: &[f32],
) {
    let width = sum.len() / ROWS;
    let depth = right.len() / width;
    let Left { values, row_stride, column_stride } = left;
    assert!(depth > 0 && (first_row + ROWS - 1) * row_stride + (depth - 1) * column_stride < values.len());
    assert!(column + (VECTORS - 1) * LANES + count <= width);
    let mut tile = [[V::splat(0.0); VECTORS]; ROWS];
    for step in 0..depth {
        let mut terms = [V::splat(0.0); VECTORS];
        for (vector, term) in terms.iter_mut().enumerate() {
            // SAFETY: within row `step`, by the second assertion.
            *term = unsafe { V::load(right.as_ptr().add(step * width + column + vector * LANES), count) };
        }
        for (row, sums) in tile.iter_mut().enumerate() {
            // SAFETY: by the first assertion.
            let factor =
                V::splat(unsafe { *values.get_unchecked((first_row + row) * row_stride + step * column_stride) });
            for (sum, term) in sums.iter_mut().zip(terms) {
                *sum = term.mul_add(factor, *sum);
            }
        }
    }
    for (row, sums) in tile.iter().enumerate() {
        for (vector, term) in sums.iter().enumerate() {
            let place = &mut sum[row * width + column + vector * LANES..][..count];
            V::read(place).add(*term).write(place);
        }
    }
}

/// Of a matrix whose rows are `width` wide.
pub fn transpose(matrix: &[f32], width: usize) -> Vec<f32> {
    let height = matrix.len() / width;
    let mut transposed = vec![0.0; matrix.len()];
    // A few rows at a time, so that both sides stay in the first cache.
    for (band, rows) in matrix.chunks(LANES * width).enumerate() {
        for (column, to) in transposed.chunks_mut(height).enumerate() {
            for (to, row) in to[band * LANES..].iter_mut().zip(rows.chunks_exact(width)) {
                *to = row[column];
            }
        }
    }
    transposed
}
