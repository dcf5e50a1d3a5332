// The gradient of attention, in two kernels that each compute the weights again. Every result has one writer, so
// there are no atomics, and a prefix collects its gradient from its readers in one fixed order.
#pragma once

#include "attention.cuh"

struct AttentionPass {
    bf16 *d_qkv, *d_past;
    // For each row and query head, the dot product of the output with its gradient.
    float* delta;
    const bf16 *qkv, *past, *output, *d_output;
    const float* lse;
    Heads heads;
    int window;
    const int* table;
    // Each row's place in its sequence.
    const int* positions;
};

// The grid is tiles by query heads. This also writes `delta`.
template <int D>
DEVICE void query_gradient(AttentionPass pass, Tile tile) {
    constexpr int KEYS = 32;
    SHARED KeysAndValues<D, TILE> shared;
    const Heads heads = pass.heads;
    const int head = blockIdx.y, own = 16 * warp_index(), count = tile.count - own, end = tile.position + tile.count;
    const size_t row = tile.row + own;
    const size_t in_qkv = row * heads.fused_width() + head * heads.dim, in_output = row * heads.query_width() + head * heads.dim;
    const Operand<D> queries(pass.qkv + in_qkv, heads.fused_width(), count, heads.dim);
    const Operand<D> d_output(pass.d_output + in_output, heads.query_width(), count, heads.dim);
    const Operand<D> output(pass.output + in_output, heads.query_width(), count, heads.dim);

    float delta[2] = {}, lse[2] = {};
    UNROLL for (int step = 0; step < D / 16; step++) {
        UNROLL for (int i = 0; i < 4; i++) {
            const uint32_t a = output.at[step][i], b = d_output.at[step][i];
            delta[i % 2] += first_of(a) * first_of(b) + second_of(a) * second_of(b);
        }
    }
    UNROLL for (int half = 0; half < 2; half++) {
        delta[half] = across_lanes<Sum, 4>(delta[half]);
        if (fragment_row(half) >= count) continue;
        const size_t index = (row + fragment_row(half)) * heads.query + head;
        lse[half] = pass.lse[index];
        if (fragment_column() == 0) pass.delta[index] = delta[half];
    }

    const float scale = heads.scale();
    Sums<D> d_queries;
    for (int first = first_in_sight(tile.position, pass.window, TILE); first < end; first += TILE) {
        __syncthreads();
        shared.template fetch<TILE_THREADS>(PackedKeys{pass.qkv, pass.past, pass.table, tile, heads}, heads, head / heads.group(), first, end);
        __syncthreads();
        for (int part = 0; part < TILE && count > 0 && first + part < tile.position + own + 16; part += KEYS) {
            Sums<KEYS> d_scores, d_weights;
            d_scores.add_dots(queries, shared.keys, part);
            d_weights.add_dots(d_output, shared.values, part);
            d_scores.update(d_weights, [&](float dot, int half, int key, float d_weight) {
                const bool is_visible = sees(tile.position + own + fragment_row(half) - (first + part + key), pass.window);
                return is_visible ? fast_exp2((dot * scale - lse[half]) * LOG2_E) * (d_weight - delta[half]) * scale : 0.0f;
            });
            d_queries.add_mix(d_scores, shared.keys, part);
        }
    }
    d_queries.store(pass.d_qkv + in_qkv, heads.fused_width(), count, heads.dim);
}

// The grid is tiles, those of the past too, by key heads.
template <int D>
DEVICE void key_gradient(AttentionPass pass, Tile tile) {
    constexpr int QUERIES = 16;
    SHARED SharedRows<D, TILE> queries, d_output;
    SHARED float lse[TILE], delta[TILE];
    SHARED int positions[TILE];
    const Heads heads = pass.heads;
    const int key_head = blockIdx.y, own = 16 * warp_index(), count = tile.count - own, row = tile.row + own;
    const bool in_past = tile.is_of_the_past();
    const size_t width = in_past ? 2 * heads.key_width() : heads.fused_width();
    const size_t of_keys = (row + 1) * width - 2 * heads.key_width() + key_head * heads.dim;
    const size_t of_values = of_keys + heads.key_width();
    const Operand<D> keys((in_past ? pass.past : pass.qkv) + of_keys, width, count, heads.dim);
    const Operand<D> values((in_past ? pass.past : pass.qkv) + of_values, width, count, heads.dim);
    // The tile's first key has the most readers. Those on a branch that parts within the tile read only some keys.
    const int* ends = pass.table + tile.reader_ends;
    const int readers_end = ends[tile.row];
    int own_ends[2];
    UNROLL for (int half = 0; half < 2; half++) own_ends[half] = fragment_row(half) < count ? ends[row + fragment_row(half)] : 0;

    const float scale = heads.scale();
    Sums<D> d_keys, d_values;
    for (int head = key_head * heads.group(); head < (key_head + 1) * heads.group(); head++) {
        for (int first = in_past ? 0 : tile.row; first < readers_end; first += TILE) {
            const int readers = readers_end - first;
            // Positions fall back where another branch starts. If none does here, the first reader is the nearest.
            const int nearest = pass.positions[first], last = smaller(TILE, readers) - 1;
            if (pass.positions[first + last] == nearest + last && nearest - (tile.position + tile.count - 1) >= pass.window) continue;
            __syncthreads();
            queries.template fetch<TILE_THREADS>(readers, heads.dim, [&](int reader) {
                return pass.qkv + (first + reader) * heads.fused_width() + head * heads.dim;
            });
            d_output.template fetch<TILE_THREADS>(readers, heads.dim, [&](int reader) {
                return pass.d_output + (first + reader) * heads.query_width() + head * heads.dim;
            });
            if (const int reader = threadIdx.x; reader < TILE) {
                const size_t index = size_t(first + reader) * heads.query + head;
                // A reader that does not exist gets a weight of 0.
                lse[reader] = reader < readers ? pass.lse[index] : INFINITY;
                delta[reader] = reader < readers ? pass.delta[index] : 0.0f;
                positions[reader] = reader < readers ? pass.positions[first + reader] : 0;
            }
            finish_copies();
            __syncthreads();
            for (int part = 0; part < smaller(TILE, readers) && count > 0; part += QUERIES) {
                Sums<QUERIES> weights, d_scores;
                weights.add_dots(keys, queries, part);
                weights.update([&](float dot, int half, int reader) {
                    const bool is_visible = first + part + reader < own_ends[half] &&
                                            sees(positions[part + reader] - (tile.position + own + fragment_row(half)), pass.window);
                    return is_visible ? fast_exp2((dot * scale - lse[part + reader]) * LOG2_E) : 0.0f;
                });
                d_values.add_mix(weights, d_output, part);
                d_scores.add_dots(values, d_output, part);
                d_scores.update(weights, [&](float d_weight, int, int reader, float weight) {
                    return weight * (d_weight - delta[part + reader]) * scale;
                });
                d_keys.add_mix(d_scores, queries, part);
            }
        }
    }
    d_keys.store((in_past ? pass.d_past : pass.d_qkv) + of_keys, width, count, heads.dim);
    d_values.store((in_past ? pass.d_past : pass.d_qkv) + of_values, width, count, heads.dim);
}

#define GRADIENT_KERNEL(name, D)                                                                                         \
    KERNEL(TILE_THREADS)                                                                                                 \
    name##_##D(bf16* d_qkv, bf16* d_past, float* delta, const bf16* qkv, const bf16* past, const bf16* output,           \
               const bf16* d_output, const float* lse, const int* table, int tiles, int query_heads, int key_heads,      \
               int dim, int window) {                                                                                    \
        const int* positions = table + tiles * (sizeof(Tile) / sizeof(int));                                             \
        const Heads heads{query_heads, key_heads, dim};                                                                  \
        name<D>({d_qkv, d_past, delta, qkv, past, output, d_output, lse, heads, window, table, positions},               \
                tile_at(table, blockIdx.x));                                                                             \
    }

GRADIENT_KERNEL(query_gradient, 64)
GRADIENT_KERNEL(query_gradient, 128)
GRADIENT_KERNEL(key_gradient, 64)
GRADIENT_KERNEL(key_gradient, 128)
