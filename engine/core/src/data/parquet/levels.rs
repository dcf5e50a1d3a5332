//! Definition and repetition levels, in Parquet's hybrid of runs and bit-packing.
//!
//! The crate decodes them only a whole row at a time, and a few bytes can stand for a row of billions.

/// Ends with its bytes, which may hold padding: the page says how many levels count.
#[derive(Clone, Default)]
pub(super) struct Levels {
    bytes: Vec<u8>,
    /// Bits in a level, at most 8. With none, every level is 0.
    width: usize,
    next_run: usize,
    left_in_run: usize,
    /// Where the next level is, in bits.
    position: usize,
    /// `width` among packed levels, and 0 in a run of one level.
    step: usize,
}

impl Levels {
    pub fn new(bytes: &[u8], max_level: u8) -> Self {
        Self { bytes: bytes.to_vec(), width: (u8::BITS - max_level.leading_zeros()) as usize, ..Self::default() }
    }

    fn start_run(&mut self) -> Option<()> {
        let rest = self.bytes.get(self.next_run..)?;
        let length = 1 + rest.iter().take(5).position(|byte| *byte < 0x80)?;
        let header = rest[..length].iter().rev().fold(0, |header, byte| header << 7 | usize::from(byte & 0x7f));
        let count = header >> 1;
        self.next_run += length;
        self.position = self.next_run * 8;
        if header & 1 == 1 {
            self.left_in_run = count * 8;
            self.step = self.width;
            self.next_run += count * self.width;
        } else {
            self.left_in_run = count;
            self.step = 0;
            self.next_run += 1;
        }
        Some(())
    }
}

impl Iterator for Levels {
    type Item = u8;

    fn next(&mut self) -> Option<u8> {
        if self.width == 0 {
            return Some(0);
        }
        while self.left_in_run == 0 {
            self.start_run()?;
        }
        let low = *self.bytes.get(self.position / 8)?;
        let high = self.bytes.get(self.position / 8 + 1).copied().unwrap_or(0);
        let level = (u16::from_le_bytes([low, high]) >> (self.position % 8)) & ((1 << self.width) - 1);
        self.position += self.step;
        self.left_in_run -= 1;
        Some(level as u8)
    }
}
