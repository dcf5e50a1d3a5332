//! A matmul of bf16 pairs in Intel's matrix registers. Rust has no stable intrinsics for them.
//!
//! Registers 0 to 3 hold a block of sums, 4 and 5 its upper and lower rows of `a`, and 6 and 7 its left and right
//! columns of `b`.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::sync::LazyLock;

use super::gemm::{Gemm, Term, prefetch};
use crate::cpu::simd::x86::{Avx512, with_avx512};
use crate::cpu::simd::{LANES, Lanes};

/// The rows of a register, and the words of each.
const SIDE: usize = 16;
const WORD: usize = size_of::<f32>();

/// Linux kills a process that uses the registers without having asked for them. Other systems are not tried.
pub fn is_granted() -> bool {
    static GRANTED: LazyLock<bool> = LazyLock::new(|| {
        const BF16_AND_TILE: u32 = 1 << 22 | 1 << 24;
        cfg!(target_os = "linux") && __cpuid_count(7, 0).edx & BF16_AND_TILE == BF16_AND_TILE && ask_linux()
    });
    *GRANTED
}

fn ask_linux() -> bool {
    const ARCH_PRCTL: i64 = 158;
    const ARCH_REQ_XCOMP_PERM: i64 = 0x1023;
    const XFEATURE_XTILEDATA: i64 = 18;
    let status: i64;
    // SAFETY: this call touches no memory of the process.
    unsafe {
        asm!("syscall", inout("rax") ARCH_PRCTL => status, in("rdi") ARCH_REQ_XCOMP_PERM, in("rsi") XFEATURE_XTILEDATA,
            out("rcx") _, out("r11") _, options(nostack));
    }
    status == 0
}

/// What `ldtilecfg` reads. A register of no size is not in use.
#[repr(C, align(64))]
struct Shapes {
    palette: [u8; 16],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

/// Room for a term's last steps, since a register is always filled to its whole depth.
#[repr(align(64))]
struct Padded([[f32; SIDE]; 2 * SIDE]);

macro_rules! load {
    ($register:literal, $from:expr, $stride:expr) => {
        asm!(concat!("tileloadd tmm", $register, ", [{} + {} * 4]"), in(reg) $from, in(reg) $stride,
            options(nostack, readonly, preserves_flags))
    };
}

macro_rules! multiply {
    ($registers:literal) => {
        asm!(concat!("tdpbf16ps ", $registers), options(nostack, nomem, preserves_flags))
    };
}

/// Up to two registers' rows by two registers' columns of a matmul.
#[derive(Clone, Copy, PartialEq)]
struct Block {
    rows: usize,
    columns: usize,
}

/// # Safety
/// As for [`Gemm::run`]. [`is_granted`] must hold, and each term's steps must follow each other in `a`.
pub unsafe fn run(matmul: &Gemm) {
    with_avx512(
        #[inline(always)]
        // SAFETY: the caller's promise, and each block lies within the matmul.
        || unsafe {
            let mut shaped = None;
            for column in (0..matmul.columns).step_by(2 * SIDE) {
                for row in (0..matmul.rows).step_by(2 * SIDE) {
                    let rows = matmul.rows - row;
                    let columns = matmul.columns - column;
                    let block = Block { rows: rows.min(2 * SIDE), columns: columns.min(2 * SIDE) };
                    if shaped.replace(block) != Some(block) {
                        block.shape_registers();
                    }
                    block.sum(matmul, row, column);
                }
            }
        },
    );
}

impl Block {
    #[inline(always)]
    unsafe fn shape_registers(self) {
        let halves = |len: usize| [len.min(SIDE), len.saturating_sub(SIDE)];
        let [upper, lower] = halves(self.rows);
        let [left, right] = halves(self.columns);
        let sums = [(upper, left), (upper, right), (lower, left), (lower, right)];
        let operands = [(upper, SIDE), (lower, SIDE), (SIDE, left), (SIDE, right)];
        let mut shapes = Shapes { palette: [0; 16], row_bytes: [0; 16], rows: [0; 16] };
        shapes.palette[0] = 1;
        for (register, (rows, words)) in sums.into_iter().chain(operands).enumerate() {
            if rows * words > 0 {
                shapes.rows[register] = rows as u8;
                shapes.row_bytes[register] = (words * WORD) as u16;
            }
        }
        // SAFETY: the shapes are within those of palette 1.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &shapes, options(nostack, readonly, preserves_flags)) }
    }

    #[inline(always)]
    unsafe fn sum(self, matmul: &Gemm, row: usize, column: usize) {
        let c = matmul.c.wrapping_add(row * matmul.c_stride + column);
        let stride = matmul.c_stride;
        macro_rules! each_sum {
            ($instruction:literal) => {
                each_sum!($instruction: 0 1 2 3)
            };
            ($instruction:literal: $($register:literal)*) => {$(
                let down = $register / 2 * SIDE;
                let across = $register % 2 * SIDE;
                if down < self.rows && across < self.columns {
                    asm!(concat!($instruction, " /* {at} {stride} */"), register = const $register,
                        at = in(reg) c.add(down * stride + across), stride = in(reg) stride,
                        options(nostack, preserves_flags));
                }
            )*};
        }
        // SAFETY: the registers have this block's shapes, so every address lies within the matmul.
        unsafe {
            if matmul.accumulate {
                each_sum!("tileloadd tmm{register}, [{at} + {stride} * 4]");
            } else {
                each_sum!("tilezero tmm{register}");
            }
            for term in matmul.terms {
                self.add_term(term, row, column);
            }
            each_sum!("tilestored [{at} + {stride} * 4], tmm{register}");
        }
    }

    #[inline(always)]
    unsafe fn add_term(self, term: &Term, row: usize, column: usize) {
        let &Term { a, a_row_stride, b, b_stride, steps, ahead, .. } = term;
        // The block fetches the stretches of the vector tiles that it stands for.
        let stretches = row / Avx512::TILE_ROWS..(row + self.rows).div_ceil(Avx512::TILE_ROWS);
        let lines = ahead.len.div_ceil(LANES * WORD).div_ceil(steps.div_ceil(SIDE).max(1));
        for (index, step) in (0..steps).step_by(SIDE).enumerate() {
            for stretch in stretches.clone() {
                let start = ahead.start.wrapping_byte_add(stretch * ahead.stride);
                (index * lines..(index + 1) * lines).for_each(|line| prefetch(start.wrapping_add(line * LANES)));
            }
            // SAFETY: these steps of the block's rows and columns lie within the term.
            unsafe {
                let a = a.add(row * a_row_stride + step);
                let b = b.add(step * b_stride + column);
                let depth = steps - step;
                if depth >= SIDE {
                    self.add_steps((a, a_row_stride), (b, b_stride));
                    continue;
                }
                let [mut padded_a, mut padded_b] = [const { Padded([[0.0; SIDE]; 2 * SIDE]) }; 2];
                for row in 0..self.rows {
                    Avx512::load(a.add(row * a_row_stride), depth).store(padded_a.0[row].as_mut_ptr(), SIDE);
                }
                for step in 0..depth {
                    for (half, across) in (0..self.columns).step_by(SIDE).enumerate() {
                        let words = Avx512::load(b.add(step * b_stride + across), self.columns - across);
                        words.store(padded_b.0[2 * step + half].as_mut_ptr(), SIDE);
                    }
                }
                self.add_steps((padded_a.0.as_ptr().cast(), SIDE), (padded_b.0.as_ptr().cast(), 2 * SIDE));
            }
        }
    }

    /// Adds [`SIDE`] steps to the sums. Each operand comes with its stride.
    #[inline(always)]
    unsafe fn add_steps(self, (a, a_stride): (*const f32, usize), (b, b_stride): (*const f32, usize)) {
        let has_lower = self.rows > SIDE;
        let has_right = self.columns > SIDE;
        // SAFETY: the caller's promise that the operands have the registers' shapes.
        unsafe {
            load!(4, a, a_stride);
            load!(6, b, b_stride);
            multiply!("tmm0, tmm4, tmm6");
            if has_right {
                load!(7, b.add(SIDE), b_stride);
                multiply!("tmm1, tmm4, tmm7");
            }
            if has_lower {
                load!(5, a.add(SIDE * a_stride), a_stride);
                multiply!("tmm2, tmm5, tmm6");
                if has_right {
                    multiply!("tmm3, tmm5, tmm7");
                }
            }
        }
    }
}
