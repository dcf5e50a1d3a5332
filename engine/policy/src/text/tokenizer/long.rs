//! Bounds the work on a text that is too long to use. Tokenising takes about 180 bytes of memory for each byte.

use tokenizers::Result;

const CHUNK_BYTES: usize = 32 << 10;
/// More tokens than a cut through a word or a special token adds.
const SEAM_TOKENS: usize = 64;

/// The ids of all of `text`, or else more than `limit` of its last ids.
pub(super) fn encode_end(text: &str, limit: usize, encode: impl Fn(&str) -> Result<Vec<u32>>) -> Result<Vec<u32>> {
    let mut start = text.len();
    let mut tokens = 0;
    while start > CHUNK_BYTES {
        let end = start;
        start = text.floor_char_boundary(end - CHUNK_BYTES);
        tokens += encode(&text[start..end])?.len().saturating_sub(SEAM_TOKENS);
        if tokens > limit + SEAM_TOKENS {
            return encode(&text[start..]);
        }
    }
    encode(text)
}
