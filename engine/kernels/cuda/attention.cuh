// Causal attention for training and for prompts. Keys pass by in tiles, so no score matrix is ever stored.
#pragma once

#include "fragments.cuh"

// The rows of a tile, and the threads that work on one: 16 rows for each warp.
constexpr int TILE = 64, TILE_THREADS = 128;
constexpr int BLOCK_TOKENS = 32;

// Consecutive rows of one sequence. `tables.rs` writes these.
struct Tile {
    int row, count;
    // The first row's place in its sequence.
    int position;
    // Where a list starts in the table. With a cache, that of its blocks. In training, that of the row at each position
    // of its prefix, with -1 for a token of the past. It is -1 itself in a tile of the past.
    int origin;
    int prefix_length;
    // In training, where the table says, by row, at which row those end that can attend to it.
    int reader_ends;

    DEVICE bool is_of_the_past() const { return origin < 0; }
};

struct Heads {
    int query, key, dim;

    DEVICE size_t query_width() const { return size_t(query) * dim; }
    DEVICE size_t key_width() const { return size_t(key) * dim; }
    DEVICE size_t fused_width() const { return query_width() + 2 * key_width(); }
    DEVICE int group() const { return query / key; }
    DEVICE float scale() const { return rsqrtf(float(dim)); }
};

// Where to start on the keys, in steps of `step`, for queries from `position` on that each see `window` tokens.
DEVICE int first_in_sight(int position, int window, int step) {
    return position < window ? 0 : (position + 1 - window) / step * step;
}

// Whether a query sees the key that lies `distance` tokens before it.
DEVICE bool sees(int distance, int window) { return unsigned(distance) < unsigned(window); }

// Both of these give the keys at a position of the tile's sequence. The values follow them.
struct PackedKeys {
    const bf16 *qkv, *past;
    const int* table;
    Tile tile;
    Heads heads;

    DEVICE const bf16* operator()(int position) const {
        const int row = position < tile.prefix_length ? table[tile.origin + position] : tile.row + position - tile.position;
        return row < 0 ? past + position * 2 * heads.key_width() : qkv + row * heads.fused_width() + heads.query_width();
    }
};

struct CachedKeys {
    bf16* pool;
    const int* blocks;
    int layer, layers;
    Heads heads;

    DEVICE bf16* operator()(int position) const {
        const size_t page = size_t(blocks[position / BLOCK_TOKENS]) * layers + layer;
        return pool + (page * BLOCK_TOKENS + position % BLOCK_TOKENS) * 2 * heads.key_width();
    }
};

template <int D, int ROWS>
struct KeysAndValues {
    SharedRows<D, ROWS> keys, values;

    // Fetches one key head from position `first` up to `end`. The other threads' parts need a barrier.
    template <int THREADS, class Keys>
    DEVICE void fetch(Keys at, Heads heads, int key_head, int first, int end) {
        const auto key = [&](int row) -> const bf16* { return at(first + row) + key_head * heads.dim; };
        keys.template fetch<THREADS>(end - first, heads.dim, key);
        values.template fetch<THREADS>(end - first, heads.dim, [&](int row) { return key(row) + heads.key_width(); });
        finish_copies();
    }
};

// The softmax of 16 queries over the keys so far, and their mix of the values. Scores are in powers of 2.
template <int D>
struct RunningSoftmax {
    Sums<D> mix;
    float top[2] = {LOWEST, LOWEST};
    // Over this lane's columns alone.
    float sum[2] = {0.0f, 0.0f};

    // `place(half)` is the position of the lane's upper or lower query, counted from the first of these keys.
    template <int ROWS, class Place>
    DEVICE void add(const Operand<D>& queries, const KeysAndValues<D, ROWS>& tile, float scale, int window, Place place) {
        Sums<ROWS> weights;
        weights.add_dots(queries, tile.keys, 0);
        float new_top[2] = {top[0], top[1]}, fade[2];
        weights.update([&](float dot, int half, int key) {
            const float score = sees(place(half) - key, window) ? dot * scale * LOG2_E : -INFINITY;
            new_top[half] = fmaxf(new_top[half], score);
            return score;
        });
        UNROLL for (int half = 0; half < 2; half++) {
            new_top[half] = across_lanes<Max, 4>(new_top[half]);
            fade[half] = fast_exp2(top[half] - new_top[half]);
            top[half] = new_top[half];
            sum[half] *= fade[half];
        }
        weights.update([&](float score, int half, int) {
            const float weight = fast_exp2(score - top[half]);
            sum[half] += weight;
            return weight;
        });
        mix.update([&](float value, int half, int) { return value * fade[half]; });
        mix.add_mix(weights, tile.values, 0);
    }

    DEVICE float total(int half) const { return across_lanes<Sum, 4>(sum[half]); }
};

// The grid is tiles by query heads.
template <int D, class Keys>
DEVICE void attend(bf16* output, float* lse, const bf16* qkv, Tile tile, Heads heads, int window, Keys keys) {
    SHARED KeysAndValues<D, TILE> shared;
    const int head = blockIdx.y, own = 16 * warp_index(), count = tile.count - own, end = tile.position + tile.count;
    const size_t row = tile.row + own;
    const Operand<D> queries(qkv + row * heads.fused_width() + head * heads.dim, heads.fused_width(), count, heads.dim);
    RunningSoftmax<D> softmax;
    for (int first = first_in_sight(tile.position, window, TILE); first < end; first += TILE) {
        __syncthreads();
        shared.template fetch<TILE_THREADS>(keys, heads, head / heads.group(), first, end);
        __syncthreads();
        if (count <= 0) continue;
        softmax.add(queries, shared, heads.scale(), window, [&](int half) { return tile.position + own + fragment_row(half) - first; });
    }
    const float totals[2] = {softmax.total(0), softmax.total(1)}, shares[2] = {1.0f / totals[0], 1.0f / totals[1]};
    softmax.mix.update([&](float value, int half, int) { return value * shares[half]; });
    softmax.mix.store(output + row * heads.query_width() + head * heads.dim, heads.query_width(), count, heads.dim);
    UNROLL for (int half = 0; half < 2; half++) {
        if (lse && fragment_row(half) < count && fragment_column() == 0) {
            lse[(row + fragment_row(half)) * heads.query + head] = softmax.top[half] / LOG2_E + logf(totals[half]);
        }
    }
}

DEVICE Tile tile_at(const int* table, int index) { return reinterpret_cast<const Tile*>(table)[index]; }

// Copies one key head of a row, and its values, into the cache.
DEVICE void cache_row(const bf16* qkv, CachedKeys cached, size_t row, int position, int key_head, int chunk) {
    const Heads heads = cached.heads;
    const int chunks = heads.dim / 8;
    const size_t column = chunk / chunks * heads.key_width() + key_head * heads.dim + chunk % chunks * 8;
    chunk_at(cached(position) + column) = chunk_at(qkv + row * heads.fused_width() + heads.query_width() + column);
}

// The grid is tiles by key heads.
KERNEL(TILE_THREADS)
cache_prompts(bf16* pool, const bf16* qkv, const int* table, int layer, int layers, int query_heads, int key_heads, int dim) {
    const Tile tile = tile_at(table, blockIdx.x);
    const CachedKeys cached{pool, table + tile.origin, layer, layers, {query_heads, key_heads, dim}};
    const int chunks = 2 * dim / 8;
    for (int index = threadIdx.x; index < tile.count * chunks; index += blockDim.x) {
        cache_row(qkv, cached, tile.row + index / chunks, tile.position + index / chunks, blockIdx.y, index % chunks);
    }
}

#define ATTENTION_KERNELS(D)                                                                                              \
    KERNEL(TILE_THREADS)                                                                                                  \
    attend_packed_##D(bf16* output, float* lse, const bf16* qkv, const bf16* past, const int* table, int query_heads,     \
                      int key_heads, int dim, int window) {                                                               \
        const Tile tile = tile_at(table, blockIdx.x);                                                                     \
        const Heads heads{query_heads, key_heads, dim};                                                                   \
        attend<D>(output, lse, qkv, tile, heads, window, PackedKeys{qkv, past, table, tile, heads});                      \
    }                                                                                                                     \
    KERNEL(TILE_THREADS)                                                                                                  \
    attend_cached_##D(bf16* output, bf16* pool, const bf16* qkv, const int* table, int layer, int layers, int query_heads, \
                      int key_heads, int dim, int window) {                                                               \
        const Tile tile = tile_at(table, blockIdx.x);                                                                     \
        const Heads heads{query_heads, key_heads, dim};                                                                   \
        attend<D>(output, nullptr, qkv, tile, heads, window, CachedKeys{pool, table + tile.origin, layer, layers, heads});\
    }

ATTENTION_KERNELS(64)
ATTENTION_KERNELS(128)
