//! The one matmul on one thread, in register tiles. Each element is summed in order of depth.

use std::hint::black_box;

use crate::cpu::simd::{Isa, LANES, Lanes, with_lanes};

/// What the 32-bit words of the two operands hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Words {
    /// An f32 in each.
    Floats,
    /// A pair of bf16 values in each word of `b`, which meets two f32 words of `a`.
    FloatsByPairs,
    /// A pair of bf16 values in each. Needs [`Isa::Avx512Bf16`].
    Pairs,
    /// The same, multiplied in matrix registers, which round differently. Needs [`Isa::Amx`].
    AmxPairs,
}

/// `Σ a[row][step] · b[step][column]`, with all strides in words.
#[derive(Clone, Copy)]
pub struct Term {
    pub a: *const f32,
    pub a_row_stride: usize,
    pub a_step_stride: usize,
    pub b: *const f32,
    pub b_stride: usize,
    pub steps: usize,
    pub ahead: Prefetch,
}

/// Memory that a later matmul needs. The tiles fetch a stretch of it each, over the time of their arithmetic.
#[derive(Clone, Copy)]
pub struct Prefetch {
    /// It is never dereferenced.
    pub start: *const f32,
    /// The bytes of a stretch, and from one stretch to the next.
    pub len: usize,
    pub stride: usize,
}

impl Prefetch {
    pub const NOTHING: Self = Self { start: std::ptr::from_ref(&0.0), len: 0, stride: 0 };

    /// Shared out evenly among the tiles of so many rows.
    pub fn spread(start: *const f32, bytes: usize, isa: Isa, rows: usize) -> Self {
        let len = bytes.div_ceil(rows.div_ceil(isa.tile_rows()));
        Self { start, len, stride: len }
    }
}

/// `c (+)=` the sum of the terms.
pub struct Gemm<'a> {
    pub terms: &'a [Term],
    pub c: *mut f32,
    pub c_stride: usize,
    pub rows: usize,
    pub columns: usize,
    pub accumulate: bool,
}

impl Gemm<'_> {
    /// # Safety
    /// Every element that the sizes and strides name must be valid, and those of `c` not in use elsewhere.
    pub unsafe fn run(&self, isa: Isa, words: Words) {
        #[inline(always)]
        fn with_floats<V: Lanes>(matmul: &Gemm, words: Words) {
            // SAFETY: the promise of `run`'s caller.
            unsafe {
                if words == Words::Floats { tiles::<V, Floats>(matmul) } else { tiles::<V, FloatsByPairs>(matmul) }
            }
        }
        #[cfg(target_arch = "x86_64")]
        if words == Words::AmxPairs {
            assert!(super::amx::is_granted() && self.terms.iter().all(|term| term.a_step_stride == 1));
            // SAFETY: the assertion, and the promise of `run`'s caller.
            return unsafe { super::amx::run(self) };
        }
        #[cfg(target_arch = "x86_64")]
        if words == Words::Pairs {
            assert_eq!(isa, Isa::Avx512Bf16);
            return crate::cpu::simd::x86::with_avx512_bf16(
                #[inline(always)]
                // SAFETY: the promise of `run`'s caller.
                || unsafe { tiles::<crate::cpu::simd::x86::Avx512, Pairs>(self) },
            );
        }
        with_lanes!(isa, with_floats(self, words));
    }
}

/// One step of depth for one vector of sums.
trait Step<V: Lanes> {
    /// The words of `a` in a step.
    const PARTS: usize = 1;

    /// What of `b` meets that word.
    #[inline(always)]
    fn part(b: V, _: usize) -> V {
        b
    }

    #[inline(always)]
    fn add(sum: V, a: V, b: V) -> V {
        a.mul_add(b, sum)
    }
}

struct Floats;
struct FloatsByPairs;
#[cfg(target_arch = "x86_64")]
struct Pairs;

impl<V: Lanes> Step<V> for Floats {}

impl<V: Lanes> Step<V> for FloatsByPairs {
    const PARTS: usize = 2;

    #[inline(always)]
    fn part(b: V, part: usize) -> V {
        let (first, second) = b.widen_pairs();
        if part == 0 { first } else { second }
    }
}

#[cfg(target_arch = "x86_64")]
impl Step<crate::cpu::simd::x86::Avx512> for Pairs {
    #[inline(always)]
    fn add(
        sum: crate::cpu::simd::x86::Avx512,
        a: crate::cpu::simd::x86::Avx512,
        b: crate::cpu::simd::x86::Avx512,
    ) -> crate::cpu::simd::x86::Avx512 {
        sum.add_pair_products(a, b)
    }
}

#[inline(always)]
unsafe fn tiles<V: Lanes, S: Step<V>>(matmul: &Gemm) {
    let tile_count = matmul.rows.div_ceil(V::TILE_ROWS);
    // Even heights: a short last tile would wait on the latency of its few sums.
    let least = matmul.rows / tile_count.max(1);
    let taller = matmul.rows % tile_count.max(1);
    let mut column = 0;
    while column < matmul.columns {
        let double = V::TILE_VECTORS == 2 && column + 2 * LANES <= matmul.columns;
        let whole = column + LANES <= matmul.columns;
        let mut row = 0;
        for index in 0..tile_count {
            let height = least + usize::from(index < taller);
            macro_rules! by_height {
                ($($rows:literal)*) => {
                    match height {
                        $($rows if $rows > V::TILE_ROWS => unreachable!("the tile is too high"),
                        $rows if double => tile::<V, S, $rows, 2, true>(matmul, row, column, index),
                        $rows if whole => tile::<V, S, $rows, 1, true>(matmul, row, column, index),
                        $rows => tile::<V, S, $rows, 1, false>(matmul, row, column, index),)*
                        _ => unreachable!("no tile is {height} rows high"),
                    }
                };
            }
            // SAFETY: the tile lies within the matmul.
            unsafe { by_height!(1 2 3 4 5 6 7 8) }
            row += height;
        }
        column += if double { 2 * LANES } else { LANES };
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant indices keep the sums in registers.
unsafe fn tile<V: Lanes, S: Step<V>, const ROWS: usize, const VECTORS: usize, const WHOLE: bool>(
    matmul: &Gemm,
    row: usize,
    column: usize,
    index: usize,
) {
    let c_stride = matmul.c_stride;
    // A constant where it can be: AVX2's masks would push sums out of the registers.
    let count = if WHOLE { LANES } else { matmul.columns - column };
    let mut sums = [[V::splat(0.0); VECTORS]; ROWS];
    // SAFETY: every address that is read or written lies within the matmul.
    unsafe {
        let c = matmul.c.add(row * c_stride + column);
        for r in 0..ROWS {
            for v in 0..VECTORS {
                let address = c.add(r * c_stride + v * LANES);
                if matmul.accumulate { sums[r][v] = V::load(address, count) } else { prefetch(address) }
            }
        }
        for &Term { a, a_row_stride, a_step_stride, b, b_stride, steps, ahead } in matmul.terms {
            let mut a = a.add(row * a_row_stride);
            let mut b = b.add(column);
            // A 0 that the compiler cannot see. It would keep a word of `b` for its second part, in a register that
            // AVX2 needs for the sums.
            let part_stride = if S::PARTS > 1 { black_box(0) } else { 0 };
            let mut fetched = ahead.start.wrapping_byte_add(index * ahead.stride);
            let fetch_stride = (ahead.len as u32).div_ceil(steps.max(1) as u32) as usize;
            for _ in 0..steps {
                prefetch(fetched);
                // A tile may be the only one, and then has two cache lines to fetch for each step.
                if V::TILE_VECTORS == 2 || ROWS < V::TILE_ROWS {
                    prefetch(fetched.wrapping_add(LANES));
                }
                for part in 0..S::PARTS {
                    let mut weights = [V::splat(0.0); VECTORS];
                    for v in 0..VECTORS {
                        weights[v] = S::part(V::load(b.add(part * part_stride + v * LANES), count), part);
                    }
                    for r in 0..ROWS {
                        let factor = V::splat(*a.add(r * a_row_stride + part));
                        for v in 0..VECTORS {
                            sums[r][v] = S::add(sums[r][v], factor, weights[v]);
                        }
                    }
                }
                a = a.wrapping_add(a_step_stride);
                b = b.wrapping_add(b_stride);
                fetched = fetched.wrapping_byte_add(fetch_stride);
            }
        }
        for r in 0..ROWS {
            for v in 0..VECTORS {
                sums[r][v].store(c.add(r * c_stride + v * LANES), count);
            }
        }
    }
}

#[inline(always)]
pub fn prefetch(_address: *const f32) {
    // SAFETY: a prefetch is a hint, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}
