//! What each kernel of `engine/kernels/cuda/delta_net` reads and writes, counted as in `ours.rs`.

use super::Launch;
use super::access::{Access, BF16, F32, U32, kernels, read, update, write};
use super::tables::{NONE, end_of, entries};
use crate::fault::{Code, Result};

const CHUNK_TOKENS: u64 = 32;
const TAIL: u64 = 3;
/// For each chunk and value head.
const SOLVED_LEN: u64 = 2 * CHUNK_TOKENS * CHUNK_TOKENS;
const GATES_LEN: u64 = 4 * CHUNK_TOKENS;

#[rustfmt::skip]
pub fn describe(launch: &Launch) -> Result<Vec<Access>> {
    let Some((arguments, &[key_heads, heads, key_dim, value_dim, taps])) = launch.arguments.split_last_chunk() else {
        return Err(Code::InvalidValue.because("its last parameters must be the heads' sizes"));
    };
    let launch = &Launch { arguments, ..*launch };
    let [x, ..] = launch.grid;
    let values = heads * value_dim;
    let queries_and_keys = 2 * key_heads * key_dim;
    let mixed_width = queries_and_keys + values;
    let fused = mixed_width + values + 2 * heads;
    let matrices = key_dim * values;
    let state = (taps - 1) * mixed_width + matrices;
    let pool_len = |slots: u64, layer, layers| slots.checked_sub(1).map_or(0, |last| (last * layers + layer + 1) * state);
    let input = |count| read(BF16, count).aligned(16);
    let output = |count| write(BF16, count).aligned(16);
    let in_place = |count| update(BF16, count).aligned(16);
    kernels! { launch, launch.name_without_width();
        "delta_convolve" => { let Chunks { rows, tails, slots } = Chunks::of(launch, chunks, x)?; } (
            mixed: output(rows * mixed_width), projected: read(BF16, rows * mixed_width).within(rows * fused),
            conv: read(F32, taps * mixed_width),
            pool: read(F32, tails * mixed_width).within(pool_len(slots, layer, layers)), chunks: read(U32, 5 * x), layer,
            layers),
        "delta_solve" => { let Chunks { rows, .. } = Chunks::of(launch, chunks, x)?; } (
            solved: output(x * heads * SOLVED_LEN), gates: write(F32, x * heads * GATES_LEN).aligned(16),
            mixed: input(rows * queries_and_keys).within(rows * mixed_width),
            projected: read(BF16, rows * 2 * heads).within(rows * fused), a_log: read(F32, heads),
            dt_bias: read(F32, heads), chunks: read(U32, 5 * x)),
        "delta_scan" => {
            let wave = Wave::of(launch, runs, x / heads)?;
            let of_rows = |access: Access, width| access.within(wave.end * width);
            let of_chunks = |access: Access, width| access.within(wave.chunks_end * width);
        } (
            outputs: of_rows(output(wave.rows * values), values),
            saved_updates: of_rows(output(wave.rows * values), values).or_null(),
            saved_states: of_chunks(output(wave.chunks * matrices), matrices).or_null(),
            pool: read(F32, wave.starts * state).and_writes(wave.kept * state).within(pool_len(wave.slots, layer, layers)),
            mixed: of_rows(input(wave.rows * mixed_width), mixed_width),
            solved: of_chunks(input(wave.chunks * heads * SOLVED_LEN), heads * SOLVED_LEN),
            gates: of_chunks(read(F32, wave.chunks * heads * GATES_LEN).aligned(16), heads * GATES_LEN),
            projected: of_rows(read(BF16, wave.kept * (taps - 1) * mixed_width), fused), runs: read(U32, 5 * x / heads),
            layer, layers),
        "delta_norm" => { let Chunks { rows, .. } = Chunks::of(launch, chunks, x)?; } (
            outputs: in_place(rows * values), projected: read(BF16, rows * values).within(rows * fused),
            norm: read(F32, value_dim), chunks: read(U32, 5 * x), epsilon),
        "delta_step" => {
            let rows = entries::<2>(launch, table, x)?;
            let slots = Vec::from_iter(rows.iter().filter(|&&[kind, _]| kind != 0).map(|&[_, slot]| slot));
        } (
            outputs: output(x * values),
            pool: update(F32, slots.len() as u64 * state).within(pool_len(end_of(&slots), layer, layers)),
            projected: read(BF16, x * fused), conv: read(F32, taps * mixed_width), a_log: read(F32, heads),
            dt_bias: read(F32, heads), norm: read(F32, value_dim), table: read(U32, 2 * x), epsilon, layer, layers),

        "delta_norm_backward" => { let Chunks { rows, .. } = Chunks::of(launch, chunks, x)?; } (
            outputs: in_place(rows * values), d_projected: write(BF16, rows * values).within(rows * fused),
            d_norm: write(F32, x * values).or_null(), d_gated: input(rows * values),
            projected: read(BF16, rows * values).within(rows * fused), norm: read(F32, value_dim),
            chunks: read(U32, 5 * x), epsilon),
        "delta_scan_backward" => {
            let wave = Wave::of(launch, runs, x / heads)?;
            let of_chunks = |access: Access, width| access.within(wave.chunks_end * width);
        } (
            mixed: input(wave.rows * queries_and_keys).and_writes(wave.rows * values).within(wave.end * mixed_width),
            saved_d_states: of_chunks(output(wave.chunks * matrices), matrices),
            d_starts: write(F32, wave.starts * matrices),
            d_pool: read(F32, wave.kept * matrices).within(pool_len(wave.slots, layer, layers)),
            d_outputs: input(wave.rows * values).within(wave.end * values),
            solved: of_chunks(input(wave.chunks * heads * SOLVED_LEN), heads * SOLVED_LEN),
            gates: of_chunks(read(F32, wave.chunks * heads * GATES_LEN).aligned(16), heads * GATES_LEN),
            runs: read(U32, 5 * x / heads), layer, layers),
        "delta_gradient" => { let Chunks { rows, .. } = Chunks::of(launch, chunks, x)?; } (
            mixed: input(rows * mixed_width).and_writes(rows * queries_and_keys),
            d_projected: write(BF16, rows * 2 * heads).within(rows * fused), d_rates: write(F32, x * 2 * heads).or_null(),
            saved_states: input(x * matrices), saved_d_states: input(x * matrices), d_outputs: input(rows * values),
            updates: input(rows * values), gates: read(F32, x * heads * GATES_LEN),
            projected: read(BF16, rows * 2 * heads).within(rows * fused), a_log: read(F32, heads),
            dt_bias: read(F32, heads), chunks: read(U32, 5 * x)),
        "delta_convolve_backward" => { let Chunks { rows, tails, slots } = Chunks::of(launch, chunks, x)?; } (
            d_projected: write(BF16, rows * mixed_width).within(rows * fused),
            d_before: write(F32, x * TAIL * mixed_width), d_conv: write(F32, x * taps * mixed_width).or_null(),
            d_mixed: input(rows * mixed_width), projected: read(BF16, rows * mixed_width).within(rows * fused),
            conv: read(F32, taps * mixed_width),
            pool: read(F32, tails * mixed_width).within(pool_len(slots, layer, layers)), chunks: read(U32, 5 * x), layer,
            layers),
        "delta_join_tails" => {
            let joined = entries::<3>(launch, junctions, x)?;
            let words = joined.iter().map(|&[.., end]| end).max().unwrap_or(0);
            let targets = Places::of(joined.iter().map(|&[place, ..]| place));
            let terms = Places::of(launch.words(junctions + U32 * 3 * x, words.saturating_sub(3 * x))?);
            let slots = end_of(&targets.slots).max(end_of(&terms.slots));
            let len = |places: &[u64]| places.len() as u64 * mixed_width;
        } (
            d_projected: update(BF16, len(&targets.rows)).within(end_of(&targets.rows) * fused),
            d_pool: read(F32, len(&targets.slots) + len(&terms.slots)).and_writes(len(&targets.slots))
                .within(pool_len(slots, layer, layers)),
            d_before: read(F32, len(&terms.rows)).within(end_of(&terms.rows) * mixed_width), junctions: read(U32, words),
            layer, layers),
    }
}

/// Where some of the convolution's inputs lie: in rows, or in the tails of slots.
#[derive(Default)]
struct Places {
    rows: Vec<u64>,
    slots: Vec<u64>,
}

impl Places {
    fn of(words: impl IntoIterator<Item = u64>) -> Self {
        let mut places = Self::default();
        for word in words.into_iter().filter(|&word| word != NONE) {
            if word <= i32::MAX as u64 { places.rows.push(word) } else { places.slots.push((NONE - 1 - word) / TAIL) }
        }
        places
    }
}

struct Chunks {
    rows: u64,
    /// The inputs that come from the pool, and one past their last slot.
    tails: u64,
    slots: u64,
}

impl Chunks {
    fn of(launch: &Launch, table: u64, count: u64) -> Result<Self> {
        let chunks = entries::<5>(launch, table, count)?;
        let before = Places::of(chunks.iter().flat_map(|&[_, _, before @ ..]| before));
        let rows = chunks.iter().map(|&[row, count, ..]| row + count).fold(end_of(&before.rows), u64::max);
        Ok(Self { rows, tails: before.slots.len() as u64, slots: end_of(&before.slots) })
    }
}

/// The runs of one scan.
#[derive(Default)]
struct Wave {
    rows: u64,
    chunks: u64,
    /// How many start from a state, and how many keep theirs.
    starts: u64,
    kept: u64,
    /// One past the last row, chunk and slot.
    end: u64,
    chunks_end: u64,
    slots: u64,
}

impl Wave {
    fn of(launch: &Launch, table: u64, count: u64) -> Result<Self> {
        let mut wave = Self::default();
        for [row, rows, first_chunk, from, to] in entries(launch, table, count)? {
            let chunks = rows.div_ceil(CHUNK_TOKENS);
            wave.rows += rows;
            wave.chunks += chunks;
            wave.starts += u64::from(from != NONE);
            wave.kept += u64::from(to != NONE);
            wave.end = wave.end.max(row + rows);
            wave.chunks_end = wave.chunks_end.max(first_chunk + chunks);
            wave.slots =
                [from, to].into_iter().filter(|&slot| slot != NONE).map(|slot| slot + 1).fold(wave.slots, u64::max);
        }
        Ok(wave)
    }
}
