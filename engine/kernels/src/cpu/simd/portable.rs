//! [`Lanes`] as plain loops, for any processor.

use super::{LANES, Lanes};

#[derive(Clone, Copy)]
pub struct Portable([f32; LANES]);

impl Portable {
    #[inline(always)]
    fn lanewise(self, other: Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        Self(std::array::from_fn(|lane| combine(self.0[lane], other.0[lane])))
    }

    #[inline(always)]
    fn map_bits(self, change: impl Fn(u32) -> u32) -> Self {
        Self(self.0.map(|lane| f32::from_bits(change(lane.to_bits()))))
    }
}

impl Lanes for Portable {
    const TILE_ROWS: usize = 6;
    const TILE_VECTORS: usize = 1;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, count: usize) -> Self {
        let mut lanes = [0.0f32; LANES];
        // SAFETY: readable by the caller's promise.
        unsafe {
            if count >= LANES {
                return Self(from.cast::<[f32; LANES]>().read_unaligned());
            }
            from.cast::<u8>().copy_to_nonoverlapping(lanes.as_mut_ptr().cast(), count * size_of::<f32>());
        }
        Self(lanes)
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, count: usize) {
        // SAFETY: writable by the caller's promise.
        unsafe {
            if count >= LANES {
                to.cast::<[f32; LANES]>().write(self.0);
            } else {
                to.copy_from_nonoverlapping(self.0.as_ptr(), count);
            }
        }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self.lanewise(other, |a, b| a + b)
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self.lanewise(other, |a, b| a - b)
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        self.lanewise(other, |a, b| a * b)
    }

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        self.lanewise(other, |a, b| a / b)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.lanewise(other, |a, b| if a > b { a } else { b })
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        // A fused multiply-add may be a slow library call.
        self.mul(factor).add(term)
    }

    #[inline(always)]
    fn at_least(self, cutoff: Self) -> Self {
        self.lanewise(cutoff, |value, cutoff| if value >= cutoff { value } else { 0.0 })
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        self.map_bits(|bits| bits << 23)
    }

    #[inline(always)]
    fn widen_pairs(self) -> (Self, Self) {
        (self.map_bits(|bits| bits << 16), self.map_bits(|bits| bits & 0xffff_0000))
    }

    #[inline(always)]
    fn round_pairs(self, second: Self) -> Self {
        let rounded = |value: f32| value.to_bits().wrapping_add(0x7fff + (value.to_bits() >> 16 & 1)) >> 16;
        self.lanewise(second, |first, second| f32::from_bits(rounded(first) | rounded(second) << 16))
    }

    #[inline(always)]
    fn shift_right(self, bits: u32) -> Self {
        self.map_bits(|lane| lane >> bits)
    }

    #[inline(always)]
    fn spread_codes(first: u32, second: u32) -> Self {
        Self(std::array::from_fn(|lane| f32::from_bits([first, second][lane / 8] >> crate::nf4::shift(lane % 8))))
    }

    #[inline(always)]
    fn look_up(self, table: Self) -> Self {
        self.map_bits(|bits| table.0[bits as usize % LANES].to_bits())
    }

    #[inline(always)]
    fn zip(self, other: Self) -> (Self, Self) {
        let half = |first: usize| Self(std::array::from_fn(|lane| [self, other][lane % 2].0[first + lane / 2]));
        (half(0), half(LANES / 2))
    }

    #[inline(always)]
    fn zip_halves(self) -> Self {
        let value = |at: usize| self.0[at / 2].to_bits() >> (at % 2 * 16) & 0xffff;
        Self(std::array::from_fn(|lane| f32::from_bits(value(lane) | value(LANES + lane) << 16)))
    }
}
