//! What a launch may be, and what it reads and writes.

mod access;
mod candle;
mod delta_net;
mod gemm;
mod ours;
mod tables;

pub use self::access::Access;
use self::access::{U8, read, write};
pub use self::gemm::{Gemm, Operand};
use crate::fault::{Result, require};
use crate::memory::Memory;
use crate::module::Kernel;
use crate::settings::Settings;

#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
}

impl Geometry {
    pub(crate) fn check(&self, kernel: &Kernel, max_shared_bytes: u32) -> Result<()> {
        let Self { grid, block, shared_bytes } = *self;
        let fits = |sizes: [u32; 3], limits: [u32; 3]| (0..3).all(|axis| (1..=limits[axis]).contains(&sizes[axis]));
        require!(fits(grid, [i32::MAX as u32, 65535, 65535]), InvalidValue, "a grid of {grid:?} is out of range");
        require!(fits(block, [1024, 1024, 64]), InvalidValue, "a block of {block:?} is out of range");
        let threads: u32 = block.iter().product();
        let bound = kernel.max_threads.unwrap_or(1024);
        require!(threads <= bound, InvalidValue, "a block of {threads} threads exceeds the bound of {bound}");
        require!(
            shared_bytes <= max_shared_bytes,
            InvalidValue,
            "{shared_bytes} bytes of shared memory exceed the limit of {max_shared_bytes}"
        );
        Ok(())
    }
}

/// A launch, for those who describe it.
struct Launch<'a> {
    name: &'a str,
    grid: [u64; 3],
    arguments: &'a [u64],
    memory: &'a Memory,
}

impl Launch<'_> {
    fn arguments<const COUNT: usize>(&self) -> Result<[u64; COUNT]> {
        let count = self.arguments.len();
        require!(count == COUNT, InvalidValue, "it has {count} parameters, and is described with {COUNT}");
        Ok(std::array::from_fn(|index| self.arguments[index]))
    }

    /// A suffix such as `_128` names a build for one width.
    fn name_without_width(&self) -> &str {
        let without_digits = self.name.trim_end_matches(|character: char| character.is_ascii_digit());
        without_digits.strip_suffix('_').unwrap_or(self.name)
    }

    /// The contents of a table of u32.
    fn words(&self, address: u64, count: u64) -> Result<Vec<u64>> {
        Ok(self.memory.words(address, count)?.into_iter().map(u64::from).collect())
    }
}

pub(crate) fn describe(
    kernel: &Kernel,
    geometry: &Geometry,
    arguments: &[u64],
    memory: &Memory,
    settings: &Settings,
) -> Result<Vec<Access>> {
    let passed = arguments.len();
    let declared = kernel.parameter_bytes.len();
    require!(passed == declared, InvalidValue, "it has {declared} parameters, and is given {passed}");
    let launch = Launch { name: &kernel.name, grid: geometry.grid.map(u64::from), arguments, memory };
    let accesses = match kernel.is_ours {
        true if kernel.name.starts_with("delta_") => delta_net::describe(&launch),
        true => ours::describe(&launch),
        false => candle::describe(&launch, settings),
    }?;
    for (index, &argument) in arguments.iter().enumerate() {
        let is_known = memory.room(argument).is_none() || accesses.iter().any(|access| access.address == argument);
        require!(is_known, InvalidValue, "parameter {index} is a pointer, and is not described as one");
    }
    Ok(accesses)
}

pub(crate) fn copy(to: u64, from: u64, bytes: u64) -> Vec<Access> {
    vec![read(U8, bytes).at("the source", from), write(U8, bytes).copied_from(from).at("the destination", to)]
}

pub(crate) fn memset(to: u64, bytes: u64) -> Vec<Access> {
    vec![write(U8, bytes).at("the destination", to)]
}

pub(crate) fn workspace(address: u64, bytes: u64) -> Access {
    write(U8, bytes).aligned(256).at("the workspace", address)
}
