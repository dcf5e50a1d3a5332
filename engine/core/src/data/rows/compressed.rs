//! gzip and zstd, whose streams need not say how large they are.

use std::io::{self, Read};

use flate2::read::MultiGzDecoder;

/// Above the usual size of a Parquet page.
const SMALL: usize = 8 << 20;

#[derive(Clone, Copy)]
pub enum Codec {
    Gzip,
    Zstd,
}

impl Codec {
    /// `None` if there are more than `limit` bytes. All but a small stream is measured before it is given memory.
    pub fn decompress(self, packed: &[u8], limit: usize) -> io::Result<Option<Vec<u8>>> {
        let mut decoder = self.decoder(packed)?.take(limit as u64 + 1);
        let mut bytes = Vec::new();
        decoder.by_ref().take(SMALL as u64).read_to_end(&mut bytes)?;
        let size = bytes.len() + io::copy(&mut decoder, &mut io::sink())? as usize;
        if size > limit {
            return Ok(None);
        }
        if size > bytes.len() {
            bytes = Vec::with_capacity(size);
            self.decoder(packed)?.read_to_end(&mut bytes)?;
        }
        Ok(Some(bytes))
    }

    fn decoder(self, packed: &[u8]) -> io::Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Self::Zstd => Box::new(zstd::Decoder::new(packed)?),
        })
    }
}
