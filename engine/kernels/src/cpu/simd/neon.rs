//! [`Lanes`] in NEON, which every AArch64 processor has. That is all that the unsafe blocks here rest on.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::aarch64::*;
use std::array::from_fn;

use super::portable::Portable;
use super::{LANES, Lanes};

#[derive(Clone, Copy)]
pub struct Neon([float32x4_t; 4]);

impl Neon {
    #[inline(always)]
    fn bits(self) -> [uint32x4_t; 4] {
        unsafe { std::mem::transmute(self.0) }
    }

    #[inline(always)]
    fn of_bits(quarter: impl Fn(usize) -> uint32x4_t) -> Self {
        Self(from_fn(|at| unsafe { vreinterpretq_f32_u32(quarter(at)) }))
    }

    /// With the carry that rounds each upper half to the nearest even bf16.
    #[inline(always)]
    fn carried(self) -> [uint32x4_t; 4] {
        self.bits().map(|bits| unsafe {
            vaddq_u32(vaddq_u32(bits, vdupq_n_u32(0x7fff)), vandq_u32(vshrq_n_u32::<16>(bits), vdupq_n_u32(1)))
        })
    }
}

macro_rules! binary {
    ($($method:ident: $intrinsic:ident),*) => {$(
        #[inline(always)]
        fn $method(self, other: Self) -> Self {
            Self(from_fn(|at| unsafe { $intrinsic(self.0[at], other.0[at]) }))
        }
    )*};
}

impl Lanes for Neon {
    const TILE_ROWS: usize = 5;
    const TILE_VECTORS: usize = 1;

    binary!(add: vaddq_f32, sub: vsubq_f32, mul: vmulq_f32, div: vdivq_f32);

    #[inline(always)]
    fn splat(value: f32) -> Self {
        unsafe { Self([vdupq_n_f32(value); 4]) }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, count: usize) -> Self {
        unsafe { std::mem::transmute(Portable::load(from, count)) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, count: usize) {
        unsafe { std::mem::transmute::<Self, Portable>(self).store(to, count) }
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(from_fn(|at| unsafe { vbslq_f32(vcgtq_f32(self.0[at], other.0[at]), self.0[at], other.0[at]) }))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        Self(from_fn(|at| unsafe { vfmaq_f32(term.0[at], factor.0[at], self.0[at]) }))
    }

    #[inline(always)]
    fn at_least(self, cutoff: Self) -> Self {
        Self::of_bits(|at| unsafe { vandq_u32(self.bits()[at], vcgeq_f32(self.0[at], cutoff.0[at])) })
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        Self::of_bits(|at| unsafe { vshlq_n_u32::<23>(self.bits()[at]) })
    }

    #[inline(always)]
    fn widen_pairs(self) -> (Self, Self) {
        (
            Self::of_bits(|at| unsafe { vshlq_n_u32::<16>(self.bits()[at]) }),
            Self::of_bits(|at| unsafe { vandq_u32(self.bits()[at], vdupq_n_u32(0xffff_0000)) }),
        )
    }

    #[inline(always)]
    fn round_pairs(self, second: Self) -> Self {
        let first = self.carried();
        let second = second.carried();
        Self::of_bits(|at| unsafe { vsriq_n_u32::<16>(second[at], first[at]) })
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        Self::of_bits(|at| unsafe { vshlq_u32(self.bits()[at], vdupq_n_s32(-(bits as i32))) })
    }

    #[inline(always)]
    fn spread_codes(first: u32, second: u32) -> Self {
        let left_shifts: [i32; LANES] = from_fn(|lane| -(crate::nf4::shift(lane % 8) as i32));
        Self::of_bits(|at| unsafe {
            vshlq_u32(vdupq_n_u32([first, second][at / 2]), vld1q_s32(left_shifts[4 * at..].as_ptr()))
        })
    }

    #[inline(always)]
    fn look_up(self, table: Self) -> Self {
        Self::of_bits(|at| unsafe {
            // Entry `n` is the bytes from `4n` to `4n + 3`.
            let codes = vandq_u32(self.bits()[at], vdupq_n_u32(15));
            let bytes = vreinterpretq_u8_u32(vmlaq_n_u32(vdupq_n_u32(0x0302_0100), codes, 0x0404_0404));
            vreinterpretq_u32_u8(vqtbl4q_u8(std::mem::transmute::<Self, uint8x16x4_t>(table), bytes))
        })
    }

    #[inline(always)]
    fn zip(self, other: Self) -> (Self, Self) {
        let half = |first: usize| {
            Self(from_fn(|at| {
                let a = self.0[first + at / 2];
                let b = other.0[first + at / 2];
                unsafe { if at % 2 == 0 { vzip1q_f32(a, b) } else { vzip2q_f32(a, b) } }
            }))
        };
        (half(0), half(2))
    }

    #[inline(always)]
    fn zip_halves(self) -> Self {
        Self::of_bits(|at| unsafe {
            let a = vreinterpretq_u16_f32(self.0[at / 2]);
            let b = vreinterpretq_u16_f32(self.0[2 + at / 2]);
            vreinterpretq_u32_u16(if at % 2 == 0 { vzip1q_u16(a, b) } else { vzip2q_u16(a, b) })
        })
    }
}
