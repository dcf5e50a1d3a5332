//! Sixteen f32 lanes on any instruction set, and the choice of that set at run time.

#[cfg(target_arch = "aarch64")]
pub(super) mod neon;
pub(super) mod portable;
#[cfg(target_arch = "x86_64")]
pub(super) mod x86;

/// A set of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// [`Self::Avx512Bf16`], with matrix registers for the matmuls with bf16 weights.
    Amx,
    Avx512Bf16,
    Avx512,
    Avx2,
    Neon,
    /// Whatever the compiler makes of plain loops for the build's target.
    Portable,
}

impl Isa {
    /// Those that this processor has, fastest first.
    pub fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let tuned = x86::available();
        #[cfg(not(target_arch = "x86_64"))]
        let tuned = cfg!(target_arch = "aarch64").then_some(Self::Neon);
        tuned.into_iter().chain([Self::Portable]).collect()
    }

    pub fn best() -> Self {
        Self::available()[0]
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Amx => "AMX",
            Self::Avx512Bf16 => "AVX-512 BF16",
            Self::Avx512 => "AVX-512",
            Self::Avx2 => "AVX2",
            Self::Neon => "NEON",
            Self::Portable => "portable",
        }
    }

    /// The instructions for all work but that of the matrix registers. [`with_lanes`] takes these.
    pub(super) fn vectors(self) -> Self {
        if self == Self::Amx { Self::Avx512Bf16 } else { self }
    }

    pub(super) fn tile_rows(self) -> usize {
        fn of<V: Lanes>() -> usize {
            V::TILE_ROWS
        }
        with_lanes!(self, of())
    }
}

/// Calls `function::<V>(arguments)` compiled for `isa`. The function, and all that it calls with vectors,
/// must be `#[inline(always)]`: only inlined code gets the instructions.
macro_rules! with_lanes {
    ($isa:expr, $function:ident($($argument:expr),* $(,)?)) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::Isa::Avx512Bf16 | $crate::cpu::Isa::Avx512 => $crate::cpu::simd::x86::with_avx512(
                #[inline(always)]
                || $function::<$crate::cpu::simd::x86::Avx512>($($argument),*),
            ),
            #[cfg(target_arch = "x86_64")]
            $crate::cpu::Isa::Avx2 => $crate::cpu::simd::x86::with_avx2(
                #[inline(always)]
                || $function::<$crate::cpu::simd::x86::Avx2>($($argument),*),
            ),
            #[cfg(target_arch = "aarch64")]
            $crate::cpu::Isa::Neon => $function::<$crate::cpu::simd::neon::Neon>($($argument),*),
            _ => $function::<$crate::cpu::simd::portable::Portable>($($argument),*),
        }
    };
}
pub(super) use with_lanes;

pub const LANES: usize = 16;

/// Only [`with_lanes`] names an implementation, which is what makes its safe methods sound.
pub trait Lanes: Copy {
    /// The largest tile of sums that the registers hold: up to 8 rows of 1 or 2 vectors.
    const TILE_ROWS: usize;
    const TILE_VECTORS: usize;

    fn splat(value: f32) -> Self;

    /// # Safety
    /// The first `min(count, 16)` elements must be readable, and need not be aligned. The other lanes become 0.
    unsafe fn load(from: *const f32, count: usize) -> Self;

    /// # Safety
    /// The first `min(count, 16)` elements must be writable.
    unsafe fn store(self, to: *mut f32, count: usize);

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    /// Gives `other` where either is NaN.
    fn max(self, other: Self) -> Self;
    /// `self · factor + term`.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    /// Sets the lanes below `cutoff` to 0.
    fn at_least(self, cutoff: Self) -> Self;
    /// Shifts each lane's bits left into the exponent field.
    fn low_bits_as_exponent(self) -> Self;
    /// Reads each lane as two bf16 values, and gives the first ones and the second ones.
    fn widen_pairs(self) -> (Self, Self);
    /// Rounds finite values to bf16, to the nearest even, and joins them as [`Self::widen_pairs`] reads them.
    fn round_pairs(self, second: Self) -> Self;
    /// Shifts each lane's bits.
    fn shift_right(self, bits: u32) -> Self;
    /// The eight 4-bit codes of each word, in order, each in the lowest bits of a lane.
    fn spread_codes(first: u32, second: u32) -> Self;
    /// The lanes of `table` that the lowest four bits of each lane name.
    fn look_up(self, table: Self) -> Self;
    /// The lanes of both in turn.
    fn zip(self, other: Self) -> (Self, Self);
    /// Of its 32 bf16 values, those of the first half and of the second in turn.
    fn zip_halves(self) -> Self;

    /// Up to 16 elements from the start of a slice.
    #[inline(always)]
    fn read(from: &[f32]) -> Self {
        // SAFETY: no more than the slice holds.
        unsafe { Self::load(from.as_ptr(), from.len()) }
    }

    #[inline(always)]
    fn write(self, to: &mut [f32]) {
        // SAFETY: no more than the slice holds.
        unsafe { self.store(to.as_mut_ptr(), to.len()) }
    }

    #[inline(always)]
    fn to_array(self) -> [f32; LANES] {
        let mut lanes = [0.0; LANES];
        self.write(&mut lanes);
        lanes
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        let lanes = self.to_array();
        let quarter = |at: usize| (lanes[at] + lanes[at + 8]) + (lanes[at + 4] + lanes[at + 12]);
        (quarter(0) + quarter(2)) + (quarter(1) + quarter(3))
    }

    /// Within 2 units in the last place up to 88, and 0 below about -87. NaN stays NaN.
    #[inline(always)]
    fn exp(self) -> Self {
        // Adding this rounds to an integer, and leaves that integer's biased exponent in the low bits.
        const ROUNDER: f32 = 12_582_912.0 + 127.0;
        // ln 2 in two parts, the first short enough to multiply exactly.
        const LN2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
        let x = Self::splat(-88.0).max(self);
        let biased = x.mul_add(Self::splat(std::f32::consts::LOG2_E), Self::splat(ROUNDER));
        let twos = biased.sub(Self::splat(ROUNDER));
        let rest = twos.mul_add(Self::splat(-LN2[1]), twos.mul_add(Self::splat(-LN2[0]), x));
        let mut series = Self::splat(1.0 / 5040.0);
        for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
            series = series.mul_add(rest, Self::splat(1.0 / factorial));
        }
        series.mul(biased.low_bits_as_exponent())
    }
}
