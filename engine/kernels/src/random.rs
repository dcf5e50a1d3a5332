//! Random numbers as pure functions of a key, so that no order of work or number of threads changes them.

/// The SplitMix64 step: a bijection in which every input bit reaches every output bit.
fn mix(state: u64) -> u64 {
    let z = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// Names a stream of draws, as in `key(&[seed, purpose, step, group, sample])`.
pub fn key(parts: &[u64]) -> u64 {
    parts.iter().fold(0, |key, &part| mix(mix(key) ^ part))
}

/// The draw at `position` of a stream, in [0, 1).
pub fn uniform(key: u64, position: u32) -> f32 {
    (mix(key ^ mix(position.into())) >> 40) as f32 / (1u32 << 24) as f32
}

/// The first `count` draws of a stream, spread over [-bound, bound).
pub fn symmetric(key: u64, count: usize, bound: f32) -> Vec<f32> {
    (0..count as u32).map(|position| (2.0 * uniform(key, position) - 1.0) * bound).collect()
}
