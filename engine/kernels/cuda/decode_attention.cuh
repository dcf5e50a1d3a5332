// Attention for one new token of each sequence.
//
// The grid is sequences by key heads. A key head's queries, up to 16, are the rows of one matmul, so its keys are read
// once. Sequences that share a prompt read the same blocks, which the second-level cache then holds.
#pragma once

#include "attention.cuh"

template <int D>
DEVICE void decode(bf16* output, bf16* pool, const bf16* qkv, const int* table, int layer, int layers, Heads heads, int window) {
    constexpr int WARPS = TILE_THREADS / 32, KEYS = 16;
    // Each warp takes its share of the keys, and then leaves its result in their place.
    union OfWarp {
        KeysAndValues<D, KEYS> tile;
        float mix[16][D];
    };
    SHARED OfWarp of_warp[WARPS];
    SHARED float tops[WARPS][16], totals[WARPS][16];

    const Tile tile = tile_at(table, blockIdx.x);
    const CachedKeys cached{pool, table + tile.origin, layer, layers, heads};
    const int key_head = blockIdx.y, warp = warp_index(), first_column = key_head * heads.group() * heads.dim;
    // A row that only fills up a graph has no keys, and gets zeros.
    const int end = tile.position + tile.count;
    if (tile.count > 0 && int(threadIdx.x) < 2 * heads.dim / 8) cache_row(qkv, cached, blockIdx.x, tile.position, key_head, threadIdx.x);
    const Operand<D> queries(qkv + blockIdx.x * heads.fused_width() + first_column, heads.dim, heads.group(), heads.dim);
    __syncthreads();

    RunningSoftmax<D> softmax;
    for (int first = first_in_sight(tile.position, window, KEYS) + warp * KEYS; first < end; first += WARPS * KEYS) {
        // These keys lie in one block, so its address is looked up once.
        const bf16* start = cached(first);
        const auto keys = [&](int position) { return start + (position - first) * 2 * heads.key_width(); };
        of_warp[warp].tile.template fetch<32>(keys, heads, key_head, first, end);
        __syncwarp();
        softmax.add(queries, of_warp[warp].tile, heads.scale(), window, [&](int) { return tile.position - first; });
        __syncwarp();
    }
    softmax.mix.update([&](float value, int half, int column) {
        if (fragment_row(half) < heads.group()) of_warp[warp].mix[fragment_row(half)][column] = value;
        return value;
    });
    UNROLL for (int half = 0; half < 2; half++) {
        const float total = softmax.total(half);
        if (fragment_column() == 0) tops[warp][fragment_row(half)] = softmax.top[half], totals[warp][fragment_row(half)] = total;
    }
    __syncthreads();

    for (int index = threadIdx.x; index < heads.group() * heads.dim; index += TILE_THREADS) {
        const int query = index / heads.dim;
        float top = LOWEST, total = 0.0f, mix = 0.0f;
        UNROLL for (int other = 0; other < WARPS; other++) top = fmaxf(top, tops[other][query]);
        UNROLL for (int other = 0; other < WARPS; other++) {
            const float fade = fast_exp2(tops[other][query] - top);
            total += fade * totals[other][query];
            mix += fade * of_warp[other].mix[query][index % heads.dim];
        }
        output[blockIdx.x * heads.query_width() + first_column + index] = narrow(end > 0 ? mix / total : 0.0f);
    }
}

#define DECODE_KERNEL(D)                                                                                                 \
    KERNEL(TILE_THREADS, 3)                                                                                              \
    decode_##D(bf16* output, bf16* pool, const bf16* qkv, const int* table, int layer, int layers, int query_heads,      \
               int key_heads, int dim, int window) {                                                                     \
        decode<D>(output, pool, qkv, table, layer, layers, {query_heads, key_heads, dim}, window);                       \
    }

DECODE_KERNEL(64)
DECODE_KERNEL(128)
