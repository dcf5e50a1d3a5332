//! [`Lanes`] in AVX-512 and in AVX2.
//!
//! Every unsafe block here rests on one fact: an [`Isa`] reaches a kernel only after `Cpu::new` has found it
//! on this processor.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::x86_64::*;

use super::{Isa, LANES, Lanes};

pub fn available() -> Vec<Isa> {
    let avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    let avx512 = avx2 && is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw");
    let bf16 = avx512 && is_x86_feature_detected!("avx512bf16");
    let amx = bf16 && crate::cpu::matmul::amx::is_granted();
    let found = [(Isa::Amx, amx), (Isa::Avx512Bf16, bf16), (Isa::Avx512, avx512), (Isa::Avx2, avx2)];
    found.into_iter().filter_map(|(isa, found)| found.then_some(isa)).collect()
}

macro_rules! with_features {
    ($name:ident, $features:literal) => {
        #[inline(always)]
        pub fn $name<T>(work: impl FnOnce() -> T) -> T {
            #[target_feature(enable = $features)]
            fn enabled<T>(work: impl FnOnce() -> T) -> T {
                work()
            }
            unsafe { enabled(work) }
        }
    };
}
with_features!(with_avx512_bf16, "avx512f,avx512bw,avx512bf16");
with_features!(with_avx512, "avx512f,avx512bw");
with_features!(with_avx2, "avx2,fma");

/// Where each lane finds its code in a word.
const CODE_SHIFTS: [u32; LANES] = {
    let mut shifts = [0; LANES];
    let mut lane = 0;
    while lane < LANES {
        shifts[lane] = crate::nf4::shift(lane % 8);
        lane += 1;
    }
    shifts
};

#[derive(Clone, Copy)]
pub struct Avx512(__m512);

impl Avx512 {
    /// Adds the products of the two bf16 values in each lane of `a` and `b`. Needs [`Isa::Avx512Bf16`].
    #[inline(always)]
    pub fn add_pair_products(self, a: Self, b: Self) -> Self {
        use std::mem::transmute;
        unsafe {
            Self(_mm512_dpbf16_ps(self.0, transmute::<__m512, __m512bh>(a.0), transmute::<__m512, __m512bh>(b.0)))
        }
    }

    /// Rounds 32 values to bf16, in order, two to a lane. Needs [`Isa::Avx512Bf16`].
    #[inline(always)]
    pub fn narrow(first: Self, second: Self) -> Self {
        unsafe { Self(std::mem::transmute::<__m512bh, __m512>(_mm512_cvtne2ps_pbh(second.0, first.0))) }
    }

    /// [`Lanes::round_pairs`] in two instructions. Needs [`Isa::Avx512Bf16`].
    #[inline(always)]
    pub fn narrow_pairs(self, second: Self) -> Self {
        Self::narrow(self, second).zip_halves()
    }

    #[inline(always)]
    fn bits(self) -> __m512i {
        unsafe { _mm512_castps_si512(self.0) }
    }

    #[inline(always)]
    fn of_bits(bits: __m512i) -> Self {
        unsafe { Self(_mm512_castsi512_ps(bits)) }
    }

    /// Each lane as a bf16, in its low half.
    #[inline(always)]
    fn rounded(self) -> __m512i {
        unsafe {
            let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(self.bits()), _mm512_set1_epi32(1));
            _mm512_srli_epi32::<16>(_mm512_add_epi32(_mm512_add_epi32(self.bits(), _mm512_set1_epi32(0x7fff)), odd))
        }
    }
}

macro_rules! avx512_binary {
    ($($method:ident: $intrinsic:ident),*) => {$(
        #[inline(always)]
        fn $method(self, other: Self) -> Self {
            unsafe { Self($intrinsic(self.0, other.0)) }
        }
    )*};
}

impl Lanes for Avx512 {
    const TILE_ROWS: usize = 8;
    const TILE_VECTORS: usize = 2;

    avx512_binary!(add: _mm512_add_ps, sub: _mm512_sub_ps, mul: _mm512_mul_ps, div: _mm512_div_ps, max: _mm512_max_ps);

    #[inline(always)]
    fn splat(value: f32) -> Self {
        unsafe { Self(_mm512_set1_ps(value)) }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, count: usize) -> Self {
        unsafe {
            Self(if count >= LANES { _mm512_loadu_ps(from) } else { _mm512_maskz_loadu_ps((1 << count) - 1, from) })
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, count: usize) {
        unsafe {
            if count >= LANES {
                _mm512_storeu_ps(to, self.0)
            } else {
                _mm512_mask_storeu_ps(to, (1 << count) - 1, self.0)
            }
        }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        unsafe { Self(_mm512_fmadd_ps(self.0, factor.0, term.0)) }
    }

    #[inline(always)]
    fn at_least(self, cutoff: Self) -> Self {
        unsafe { Self(_mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_GE_OQ>(self.0, cutoff.0), self.0)) }
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        unsafe { Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0)))) }
    }

    #[inline(always)]
    fn widen_pairs(self) -> (Self, Self) {
        unsafe {
            let bits = _mm512_castps_si512(self.0);
            let second = _mm512_and_si512(bits, _mm512_set1_epi32(-0x1_0000));
            (Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(bits))), Self(_mm512_castsi512_ps(second)))
        }
    }

    #[inline(always)]
    fn round_pairs(self, second: Self) -> Self {
        unsafe { Self::of_bits(_mm512_or_si512(self.rounded(), _mm512_slli_epi32::<16>(second.rounded()))) }
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        unsafe { Self::of_bits(_mm512_srlv_epi32(self.bits(), _mm512_set1_epi32(bits as i32))) }
    }

    #[inline(always)]
    fn spread_codes(first: u32, second: u32) -> Self {
        unsafe {
            let words = _mm512_mask_set1_epi32(_mm512_set1_epi32(first as i32), 0xff00, second as i32);
            Self::of_bits(_mm512_srlv_epi32(words, _mm512_loadu_si512(CODE_SHIFTS.as_ptr().cast())))
        }
    }

    #[inline(always)]
    fn look_up(self, table: Self) -> Self {
        unsafe { Self(_mm512_permutexvar_ps(self.bits(), table.0)) }
    }

    #[inline(always)]
    fn zip(self, other: Self) -> (Self, Self) {
        unsafe {
            let first = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let second = _mm512_add_epi32(first, _mm512_set1_epi32(8));
            (
                Self(_mm512_permutex2var_ps(self.0, first, other.0)),
                Self(_mm512_permutex2var_ps(self.0, second, other.0)),
            )
        }
    }

    #[inline(always)]
    fn zip_halves(self) -> Self {
        const ORDER: [u16; 2 * LANES] = [
            0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14,
            30, 15, 31,
        ];
        unsafe { Self::of_bits(_mm512_permutexvar_epi16(_mm512_loadu_si512(ORDER.as_ptr().cast()), self.bits())) }
    }
}

#[derive(Clone, Copy)]
pub struct Avx2(__m256, __m256);

impl Avx2 {
    /// Which lanes of each half lie below `count`.
    #[inline(always)]
    fn masks(count: usize) -> (__m256i, __m256i) {
        unsafe {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            let count = count as i32;
            (
                _mm256_cmpgt_epi32(_mm256_set1_epi32(count), lanes),
                _mm256_cmpgt_epi32(_mm256_set1_epi32(count - 8), lanes),
            )
        }
    }

    #[inline(always)]
    fn shifted<const BITS: i32>(self) -> Self {
        unsafe {
            Self(
                _mm256_castsi256_ps(_mm256_slli_epi32::<BITS>(_mm256_castps_si256(self.0))),
                _mm256_castsi256_ps(_mm256_slli_epi32::<BITS>(_mm256_castps_si256(self.1))),
            )
        }
    }

    #[inline(always)]
    fn bits(self) -> (__m256i, __m256i) {
        unsafe { (_mm256_castps_si256(self.0), _mm256_castps_si256(self.1)) }
    }

    #[inline(always)]
    fn shifted_right(bits: (__m256i, __m256i), by: __m256i) -> Self {
        unsafe {
            Self(_mm256_castsi256_ps(_mm256_srlv_epi32(bits.0, by)), _mm256_castsi256_ps(_mm256_srlv_epi32(bits.1, by)))
        }
    }

    #[inline(always)]
    fn round_half(first: __m256i, second: __m256i) -> __m256 {
        #[inline(always)]
        fn carried(bits: __m256i) -> __m256i {
            unsafe {
                let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
                _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd)
            }
        }
        unsafe {
            _mm256_castsi256_ps(_mm256_blend_epi16::<0xaa>(_mm256_srli_epi32::<16>(carried(first)), carried(second)))
        }
    }

    /// Three bits choose within each half of `self`, and the fourth between them.
    #[inline(always)]
    fn entries(self, codes: __m256i) -> __m256 {
        unsafe {
            let low = _mm256_permutevar8x32_ps(self.0, codes);
            let high = _mm256_permutevar8x32_ps(self.1, codes);
            _mm256_blendv_ps(low, high, _mm256_castsi256_ps(_mm256_slli_epi32::<28>(codes)))
        }
    }

    /// Undoes the way that unpacking keeps within each half of a register.
    #[inline(always)]
    fn in_order(low: __m256, high: __m256) -> Self {
        unsafe { Self(_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)) }
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        unsafe { Self(_mm256_and_ps(self.0, other.0), _mm256_and_ps(self.1, other.1)) }
    }
}

macro_rules! avx2_binary {
    ($($method:ident: $intrinsic:ident),*) => {$(
        #[inline(always)]
        fn $method(self, other: Self) -> Self {
            unsafe { Self($intrinsic(self.0, other.0), $intrinsic(self.1, other.1)) }
        }
    )*};
}

impl Lanes for Avx2 {
    const TILE_ROWS: usize = 6;
    const TILE_VECTORS: usize = 1;

    avx2_binary!(add: _mm256_add_ps, sub: _mm256_sub_ps, mul: _mm256_mul_ps, div: _mm256_div_ps, max: _mm256_max_ps);

    #[inline(always)]
    fn splat(value: f32) -> Self {
        unsafe { Self(_mm256_set1_ps(value), _mm256_set1_ps(value)) }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, count: usize) -> Self {
        unsafe {
            if count >= LANES {
                return Self(_mm256_loadu_ps(from), _mm256_loadu_ps(from.add(8)));
            }
            let (low, high) = Self::masks(count);
            Self(_mm256_maskload_ps(from, low), _mm256_maskload_ps(from.wrapping_add(8), high))
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, count: usize) {
        unsafe {
            if count >= LANES {
                _mm256_storeu_ps(to, self.0);
                _mm256_storeu_ps(to.add(8), self.1);
            } else {
                let (low, high) = Self::masks(count);
                _mm256_maskstore_ps(to, low, self.0);
                _mm256_maskstore_ps(to.wrapping_add(8), high, self.1);
            }
        }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        unsafe { Self(_mm256_fmadd_ps(self.0, factor.0, term.0), _mm256_fmadd_ps(self.1, factor.1, term.1)) }
    }

    #[inline(always)]
    fn at_least(self, cutoff: Self) -> Self {
        unsafe {
            self.and(Self(_mm256_cmp_ps::<_CMP_GE_OQ>(self.0, cutoff.0), _mm256_cmp_ps::<_CMP_GE_OQ>(self.1, cutoff.1)))
        }
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        self.shifted::<23>()
    }

    #[inline(always)]
    fn widen_pairs(self) -> (Self, Self) {
        (self.shifted::<16>(), self.and(Self::splat(f32::from_bits(0xffff_0000))))
    }

    #[inline(always)]
    fn round_pairs(self, second: Self) -> Self {
        let first = self.bits();
        let second = second.bits();
        Self(Self::round_half(first.0, second.0), Self::round_half(first.1, second.1))
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        unsafe { Self::shifted_right(self.bits(), _mm256_set1_epi32(bits as i32)) }
    }

    #[inline(always)]
    fn spread_codes(first: u32, second: u32) -> Self {
        unsafe {
            let words = (_mm256_set1_epi32(first as i32), _mm256_set1_epi32(second as i32));
            Self::shifted_right(words, _mm256_loadu_si256(CODE_SHIFTS.as_ptr().cast()))
        }
    }

    #[inline(always)]
    fn look_up(self, table: Self) -> Self {
        let codes = self.bits();
        Self(table.entries(codes.0), table.entries(codes.1))
    }

    #[inline(always)]
    fn zip(self, other: Self) -> (Self, Self) {
        unsafe {
            (
                Self::in_order(_mm256_unpacklo_ps(self.0, other.0), _mm256_unpackhi_ps(self.0, other.0)),
                Self::in_order(_mm256_unpacklo_ps(self.1, other.1), _mm256_unpackhi_ps(self.1, other.1)),
            )
        }
    }

    #[inline(always)]
    fn zip_halves(self) -> Self {
        let (first, second) = self.bits();
        unsafe {
            let low = _mm256_unpacklo_epi16(first, second);
            let high = _mm256_unpackhi_epi16(first, second);
            Self::in_order(_mm256_castsi256_ps(low), _mm256_castsi256_ps(high))
        }
    }
}
