//! What each kernel of `engine/kernels/cuda` reads and writes. One that is missing here is a fault.
//!
//! Counts are in elements, and may use any parameter and the grid's `x` and `y`. They are what the launch asks for:
//! what several blocks read counts once, unless it is keys and values that they read for different sequences.

use super::Launch;
use super::access::{Access, BF16, F32, U8, U32, kernels, read, update, write};
use super::tables::{Decode, Destinations, Packed, Paged, Splits, TILE_ROWS, TILE_WORDS, Tasks, end_of};
use crate::fault::Result;

/// The bytes that a thread moves at once.
const CHUNK: u64 = 16;

#[rustfmt::skip]
pub fn describe(launch: &Launch) -> Result<Vec<Access>> {
    let [x, y, _] = launch.grid;
    let input = |count| read(BF16, count).aligned(CHUNK);
    let output = |count| write(BF16, count).aligned(CHUNK);
    // With `means`, a norm is over all heads.
    let head_norm = |means, heads, dim| read(F32, if means == 0 { dim } else { heads * dim }).or_null();
    kernels! { launch, launch.name_without_width();
        "look_up" => (
            rows: output(x * width), table: input(x * width).within(end_of(&launch.words(ids, x)?) * width),
            ids: read(U32, x), scale, width),
        "norm_forward" => (
            sum: output(if branch == 0 { 0 } else { x * width }), normed: output(x * width), stream: input(x * width),
            branch: input(x * (width + rank)).within(x * stride).or_null(), up: input(rank * width),
            bias: read(F32, width).or_null(), weight: read(F32, width), stride, rank, epsilon, width),
        "norm_backward" => (
            d_sum: output(x * width), sum: input(x * width), d_normed: input(x * width),
            d_stream: input(x * width).or_null(), weight: read(F32, width), epsilon, width),
        "swiglu_forward" => (
            result: output(rows * width), gate_up: input(rows * (2 * width + parts * rank)).within(rows * stride),
            up: input(2 * rank * width), bias: read(F32, 2 * width).or_null(), stride, rank, parts, linear, cubic, rows,
            width),
        "swiglu_backward" => (
            d_gate_up: output(2 * x * width), gate_up: input(2 * x * width), d_output: input(x * width), linear, cubic,
            width),
        "complete_projection" => (
            result: output(rows * outputs), values: input(rows * stride), up: input(rank * outputs),
            bias: read(F32, outputs).or_null(), stride, rank, second, third, fourth, rows, outputs),
        "add_rows" => (sum: output(x * width), left: input(x * width), right: input(x * width), width),
        "sum_rows" => (sums: write(F32, width), terms: read(F32, rows * width), rows, width),
        "copy_state" => (to: write(F32, count).aligned(CHUNK), from: read(F32, count).aligned(CHUNK), count),
        "add_bias" => (rows: update(BF16, x * width), bias: read(F32, width), width),
        "drop_out" => (kept: write(BF16, x * width), rows: read(BF16, x * width), key, threshold, gain, width),
        "index_add_f32" | "index_add_bf16" => {
            let Destinations { end, sources, table_words } = Destinations::of(launch, table, x)?;
            let element = if launch.name.ends_with("f32") { F32 } else { BF16 };
        } (
            target: update(element, x * width).within((end - 1) * stride + first_column + width),
            rows: read(F32, sources * width), table: read(U32, table_words), stride, first_column, width),

        "rotary_angles" => (
            angles: write(F32, 2 * x * pairs), positions: read(U32, x), frequencies: read(F32, pairs), scale, pairs),
        "head_norm_means" => {
            let width = (query_heads + 2 * key_heads) * dim;
            let normed = (query_heads + key_heads) * dim;
            let if_backward = |count| if d_rotated == 0 { 0 } else { count };
        } (
            means: write(F32, 4 * x), qkv: input(x * (normed + 2 * rank)).within(x * stride),
            up: input(rank * normed).within(rank * width), bias: read(F32, normed).or_null(),
            d_rotated: input(x * normed).within(x * width).or_null(), angles: read(F32, if_backward(x * rotated)),
            query_weight: read(F32, if_backward(query_heads * dim)), key_weight: read(F32, if_backward(key_heads * dim)),
            stride, rank, query_heads, key_heads, dim, rotated),
        "rotary_forward" => { let width = (query_heads + 2 * key_heads) * dim; } (
            result: output(x * width), qkv: input(x * (width + 3 * rank)).within(x * stride), up: input(rank * width),
            bias: read(F32, width).or_null(), angles: read(F32, x * rotated),
            query_weight: head_norm(means, query_heads, dim), key_weight: head_norm(means, key_heads, dim),
            means: read(F32, 4 * x).or_null(), stride, rank, query_epsilon, key_epsilon, query_heads, key_heads, dim,
            rotated),
        "rotary_backward" => { let fused = x * (query_heads + 2 * key_heads) * dim; } (
            d_qkv: output(fused), d_rotated: input(fused), qkv: input(if query_weight == 0 { 0 } else { fused }),
            angles: read(F32, x * rotated), query_weight: head_norm(means, query_heads, dim),
            key_weight: head_norm(means, key_heads, dim), means: read(F32, 4 * x).or_null(),
            query_epsilon, key_epsilon, query_heads, key_heads, dim, rotated),

        "split_gates" => (
            qkv: output(x * fused), gates: output(x * queries), projected: input(x * (fused + queries)), queries, fused,
            dim),
        "join_gates" => (
            projected: output(x * (fused + queries)), qkv: input(x * fused), gates: input(x * queries), queries, fused,
            dim),
        "gate_forward" => (result: output(x * width), values: input(x * width), gates: input(x * width), width),
        "gate_backward" => (
            d_values: output(x * width), d_gates: output(x * width), values: input(x * width), gates: input(x * width),
            d_result: input(x * width), width),

        "dequantise_nf4" => (
            weight: output(8 * chunks), words: read(U32, chunks), scales: read(F32, chunks.div_ceil(8)),
            levels: read(F32, 16), chunks),
        "copy_chunks" => (to: output(8 * chunks), from: input(8 * chunks), chunks),
        "matmul_nf4" => {
            // The block that adds up a tile's splits has its own at hand.
            let tiles = if y > 1 { x } else { 0 };
            let sums = tiles * 64 * 64;
        } (
            result: output(rows * (outputs + dense_outputs)),
            partials: read(F32, (y - 1) * sums).and_writes(y * sums).within(y * sums),
            arrivals: update(U32, tiles), values: input(rows * inputs),
            words: read(U32, outputs * inputs / 8).aligned(CHUNK), scales: read(F32, outputs * inputs / 64),
            levels: read(F32, 16), dense: input(dense_outputs * inputs), rows, inputs, outputs, dense_outputs),

        "pick_log_probs" => (
            picked: write(F32, x), dlogp_dlogits: write(BF16, x * vocab), logits: read(F32, x * vocab),
            targets: read(U32, x), vocab, scale),
        "sample" => (
            tokens: write(U32, x).holding(drawn_evenly(launch, draws, x, vocab)?), statistics: write(F32, 2 * x),
            logits: read(F32, x * vocab), draws: read(F32, x).or_null(), vocab, scale, top_k, top_p, min_p),

        "sum_squares" => (sums: write(F32, x), values: read(F32, count), count),
        "adamw" => (
            parameters: update(F32, count), first: update(F32, count), second: update(F32, count),
            gradient: read(F32, count), count, decayed, scale, beta1, beta2, decay, step_size, correction, epsilon),
        "adamw_8bit" => (
            parameters: update(F32, count), first: update(U8, count), first_absmax: update(F32, count.div_ceil(256)),
            second: update(U8, count), second_absmax: update(F32, count.div_ceil(256)), maps: read(F32, 4 * 256),
            gradient: read(F32, count), count, decayed, scale, beta1, beta2, decay, step_size, correction, epsilon),

        "cache_prompts" => {
            let paged = Paged::of(launch, table, x, 0)?;
            let token = 2 * key_heads * dim;
        } (
            pool: output(paged.new_tokens * token).within(paged.pool_tokens(layer, layers) * token),
            qkv: input(paged.new_tokens * token).within(paged.rows * (query_heads * dim + token)),
            table: read(U32, paged.table_words), layer, layers, query_heads, key_heads, dim),
        "attend_cached" => {
            let paged = Paged::of(launch, table, x / query_heads, window)?;
            let token = 2 * key_heads * dim;
        } (
            result: output(paged.rows * query_heads * dim),
            pool: input(paged.seen_tokens * token).within(paged.pool_tokens(layer, layers) * token),
            qkv: input(paged.rows * query_heads * dim).within(paged.rows * (query_heads * dim + token)),
            table: read(U32, paged.table_words), layer, layers, query_heads, key_heads, dim, window),
        "decode" => {
            let Decode { paged, readers, results, work } = Decode::of(launch, table, x / key_heads, window)?;
            let token = 2 * key_heads * dim;
        } (
            partials: write(F32, results * query_heads * dim), lse: write(F32, results * query_heads),
            pool: input(paged.seen_tokens * token).and_writes(paged.new_tokens * token)
                .within(paged.pool_tokens(layer, layers) * token).among_blocks(&work, key_heads),
            qkv: input(readers * query_heads * dim + paged.new_tokens * token)
                .within(paged.rows * (query_heads * dim + token)),
            table: read(U32, paged.table_words), layer, layers, query_heads, key_heads, dim, window),
        "merge_attention" => { let results = end_of(&launch.words(starts, x + 1)?) - 1; } (
            result: output(x * heads * dim), partials: read(F32, results * heads * dim), lse: read(F32, results * heads),
            starts: read(U32, x + 1), heads, dim),

        "attend_packed" => {
            let Packed { rows, past_rows } = Packed::of(launch, table, x / query_heads)?;
            let token = 2 * key_heads * dim;
        } (
            result: output(rows * query_heads * dim), lse: write(F32, rows * query_heads),
            qkv: input(rows * (query_heads * dim + token)), past: input(past_rows * token),
            table: read(U32, x / query_heads * TILE_WORDS + rows), query_heads, key_heads, dim, window),
        "attention_delta" => (
            delta: write(F32, count), result: input(count * dim), d_result: input(count * dim), count, dim),
        "query_gradient" | "key_gradient" => {
            let Packed { rows, past_rows } = Packed::of(launch, table, tiles)?;
            let token = 2 * key_heads * dim;
            let queries = rows * query_heads;
            let is_of_keys = launch.name.starts_with("key");
            let heads = if is_of_keys { key_heads } else { query_heads };
            let width = if is_of_keys { token } else { query_heads * dim };
            let tasks = Tasks::of(launch, schedule, x / heads)?;
        } (
            d_qkv: output(rows * width).within(queries * dim + rows * token),
            d_past: output(if is_of_keys { past_rows * token } else { 0 }),
            partials: write(F32, tasks.partials * TILE_ROWS * width),
            qkv: input(queries * dim + rows * token).among_blocks(&tasks.work, heads * y), past: input(past_rows * token),
            d_result: input(queries * dim), lse: read(F32, queries), delta: read(F32, queries),
            table: read(U32, tiles * TILE_WORDS + rows), schedule: read(U32, tasks.table_words),
            tiles, query_heads, key_heads, dim, window),
        "add_partials" => { let split = Splits::of(launch, table, splits, x)?; } (
            d_qkv: output(split.rows * width).within(split.end * fused_width), d_past: output(split.past_end * width),
            partials: read(F32, split.partials * TILE_ROWS * width), table: read(U32, split.tiles * TILE_WORDS),
            splits: read(U32, 3 * x), fused_width, first_column, width),
    }
}

/// What the sampler takes where all logits are equal.
fn drawn_evenly(launch: &Launch, draws: u64, rows: u64, vocab: u64) -> Result<Vec<u32>> {
    let draws = if draws == 0 { vec![0; rows as usize] } else { launch.words(draws, rows)? };
    Ok(draws.into_iter().map(|bits| (f64::from(f32::from_bits(bits as u32)) * vocab as f64) as u32).collect())
}
