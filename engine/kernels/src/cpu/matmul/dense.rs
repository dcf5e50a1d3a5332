//! Matmuls of two activations, on one thread. Where the processor multiplies bf16, both are rounded to it first.

use super::gemm::{Gemm, Prefetch, Term, Words};
use crate::Precision;
use crate::cpu::simd::{Isa, LANES, Lanes, with_lanes};

/// A matrix of words within a slice, by the distance between its rows.
#[derive(Clone, Copy)]
pub struct View<'a>(pub &'a [f32], pub usize);

/// What becomes of the values that a matmul's output had.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    Overwrite,
    Accumulate,
}

/// The left operand of a matmul.
#[derive(Clone, Copy)]
pub enum Left<'a> {
    /// `[rows, steps]`.
    Plain(View<'a>),
    /// `[steps, rows]`.
    Transposed(View<'a>),
}

/// `a · b` over so many steps, where `b` is `[steps, columns]`, and what to fetch meanwhile.
pub struct Operands<'a>(pub Left<'a>, pub View<'a>, pub usize, pub Prefetch);

#[derive(Clone, Copy)]
pub struct Dense {
    pub isa: Isa,
    /// Whether a word holds two values, which follow each other in depth.
    pub paired: bool,
}

impl Dense {
    pub fn new(isa: Isa, precision: Precision) -> Self {
        let isa = isa.vectors();
        Self { isa, paired: isa == Isa::Avx512Bf16 && precision == Precision::Bf16 }
    }

    /// For attention's scores. Their exponentials would magnify the rounding of queries and keys.
    pub fn unrounded(self) -> Self {
        Self { paired: false, ..self }
    }

    /// The words that hold so many values.
    pub fn steps(self, depth: usize) -> usize {
        if self.paired { depth.div_ceil(2) } else { depth }
    }

    /// Writes one row as words. `to` may be uninitialised.
    ///
    /// # Safety
    /// `to` must have room for [`Self::steps`] of the row's length.
    pub unsafe fn write_along(self, row: &[f32], to: *mut f32) {
        #[cfg(target_arch = "x86_64")]
        if self.paired {
            use crate::cpu::simd::x86::{Avx512, with_avx512_bf16};
            return with_avx512_bf16(
                #[inline(always)]
                || {
                    for (index, values) in row.chunks(2 * LANES).enumerate() {
                        let (first, second) = values.split_at(values.len().min(LANES));
                        let words = Avx512::narrow(Avx512::read(first), Avx512::read(second));
                        // SAFETY: the caller's promise.
                        unsafe { words.store(to.add(index * LANES), values.len().div_ceil(2)) }
                    }
                },
            );
        }
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping(row.as_ptr(), row.len()) }
    }

    /// The words of a matrix whose depth runs along its rows, which are of an even length. They may lie in `scratch`.
    pub fn along<'a>(self, matrix: &'a [f32], scratch: &'a mut Vec<f32>) -> &'a [f32] {
        if !self.paired {
            return matrix;
        }
        scratch.clear();
        scratch.reserve(self.steps(matrix.len()));
        // SAFETY: there is room for exactly the words that are written.
        unsafe {
            self.write_along(matrix, scratch.as_mut_ptr());
            scratch.set_len(self.steps(matrix.len()));
        }
        scratch
    }

    /// The words of a matrix whose depth runs across its rows: `[steps, width]`.
    pub fn across(self, View(matrix, stride): View, [rows, width]: [usize; 2]) -> Vec<f32> {
        let mut words: Vec<f32> = Vec::with_capacity(self.steps(rows) * width);
        let row = |index: usize| if index < rows { &matrix[index * stride..][..width] } else { &[] };
        #[cfg(target_arch = "x86_64")]
        if self.paired {
            use super::gemm::prefetch;
            use crate::cpu::simd::x86::{Avx512, with_avx512_bf16};
            const ROWS_AHEAD: usize = 6;
            with_avx512_bf16(
                #[inline(always)]
                || {
                    for step in 0..self.steps(rows) {
                        let first = row(2 * step);
                        let second = row(2 * step + 1);
                        for at in (0..width).step_by(LANES) {
                            // The rows are too short and far apart for the processor to guess.
                            for later in [ROWS_AHEAD, ROWS_AHEAD + 1] {
                                prefetch(first.as_ptr().wrapping_add(later * stride + at));
                            }
                            let second = Avx512::read(second.get(at..).unwrap_or_default());
                            let pairs = Avx512::read(&first[at..]).narrow_pairs(second);
                            // SAFETY: within this step's row of the words.
                            unsafe { pairs.store(words.as_mut_ptr().add(step * width + at), width - at) }
                        }
                    }
                },
            );
            // SAFETY: all were written above.
            unsafe { words.set_len(self.steps(rows) * width) };
            return words;
        }
        (0..rows).for_each(|index| words.extend_from_slice(row(index)));
        words
    }

    /// `c = ` or `c += ` the sum of the matmuls, each `[rows, columns]`.
    pub fn multiply<'a>(
        self,
        (c, c_stride): (&mut [f32], usize),
        [rows, columns]: [usize; 2],
        matmuls: impl IntoIterator<Item = Operands<'a>>,
        mode: Output,
    ) {
        let accumulate = mode == Output::Accumulate;
        assert!(rows > 0 && (rows - 1) * c_stride + columns <= c.len());
        let term = |Operands(a, View(b, b_stride), steps, ahead)| {
            let (a, a_row_stride, a_step_stride) = match a {
                Left::Plain(View(a, stride)) => (a, stride, 1),
                Left::Transposed(View(a, stride)) => (a, 1, stride),
            };
            assert!(steps > 0 && (rows - 1) * a_row_stride + (steps - 1) * a_step_stride < a.len());
            assert!((steps - 1) * b_stride + columns <= b.len());
            Term { a: a.as_ptr(), a_row_stride, a_step_stride, b: b.as_ptr(), b_stride, steps, ahead }
        };
        let terms: Vec<Term> = matmuls.into_iter().map(term).collect();
        let matmul = Gemm { terms: &terms, c: c.as_mut_ptr(), c_stride, rows, columns, accumulate };
        // SAFETY: the assertions above keep all three within their slices.
        unsafe { matmul.run(self.isa, if self.paired { Words::Pairs } else { Words::Floats }) }
    }
}

/// Writes the `[rows, columns]` words at `from` as `[columns, rows]` at `to`. Each comes with its stride.
///
/// # Safety
/// Both must be valid at those sizes. `from` need not be aligned.
pub unsafe fn transpose(isa: Isa, from: (*const f32, usize), sizes: [usize; 2], to: (*mut f32, usize)) {
    #[inline(always)]
    fn blocks<V: Lanes>((from, from_stride): (*const f32, usize), sizes: [usize; 2], to: (*mut f32, usize)) {
        let [rows, columns] = sizes;
        let (to, to_stride) = to;
        for row in (0..rows).step_by(LANES) {
            for column in (0..columns).step_by(LANES) {
                let mut block = [V::splat(0.0); LANES];
                for (index, line) in block.iter_mut().enumerate().take(rows - row) {
                    // SAFETY: the promise of `transpose`'s caller.
                    *line = unsafe { V::load(from.add((row + index) * from_stride + column), columns - column) };
                }
                for (index, line) in zip_all(zip_all(zip_all(zip_all(block)))).iter().enumerate().take(columns - column)
                {
                    // SAFETY: likewise.
                    unsafe { line.store(to.add((column + index) * to_stride + row), rows - row) }
                }
            }
        }
    }
    with_lanes!(isa, blocks(from, sizes, to));
}

/// Interleaves the first half of all the lanes with the second. Doing so once for each bit of `N` transposes them.
#[inline(always)]
pub fn zip_all<V: Lanes, const N: usize>(vectors: [V; N]) -> [V; N] {
    let mut zipped = vectors;
    for index in 0..N / 2 {
        (zipped[2 * index], zipped[2 * index + 1]) = vectors[index].zip(vectors[index + N / 2]);
    }
    zipped
}
