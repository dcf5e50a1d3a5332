// What the kernels of Gated DeltaNet share: the shape of a row and of a state, the host's tables, and a head in a warp.
#pragma once

#include "../fragments.cuh"

// A run is cut into chunks of up to so many tokens. Two of them fit into shared memory.
constexpr int CHUNK_TOKENS = 32;
// The widest head, and the longest convolution. A shorter one has zeros for its first taps.
constexpr int DELTA_DIM = 128, TAPS = 4, TAIL = TAPS - 1;
// Under the root that gives queries and keys unit length.
constexpr float L2_EPSILON = 1e-6f;

// The last parameters of each kernel.
#define DELTA_HEADS int key_heads, int value_heads, int key_dim, int value_dim, int taps
#define OWN_DELTA_HEADS const DeltaHeads heads{key_heads, value_heads, key_dim, value_dim, taps}

// A projected row is q, k, v, z, b and a. A mixed one is q, k and v after the convolution.
struct DeltaHeads {
    int key, value, key_dim, value_dim, taps;

    DEVICE int group() const { return value / key; }
    DEVICE int value_width() const { return value * value_dim; }
    DEVICE int conv_width() const { return 2 * key * key_dim + value_width(); }
    DEVICE int fused_width() const { return conv_width() + value_width() + 2 * value; }

    DEVICE int q_column(int key_head) const { return key_head * key_dim; }
    DEVICE int k_column(int key_head) const { return (key + key_head) * key_dim; }
    DEVICE int v_column(int head) const { return 2 * key * key_dim + head * value_dim; }
    DEVICE int z_column(int head) const { return conv_width() + head * value_dim; }
    DEVICE int b_column(int head) const { return conv_width() + value_width() + head; }
    DEVICE int a_column(int head) const { return b_column(head) + value; }

    // A state is the convolution's tail, and then each value head's matrix of `key_dim` rows.
    DEVICE int tail_len() const { return (taps - 1) * conv_width(); }
    DEVICE int matrix_len() const { return key_dim * value_dim; }
    DEVICE size_t state_len() const { return tail_len() + size_t(value) * matrix_len(); }
};

// One layer of a pool of states.
template <class Float>
struct StatePool {
    Float* pool;
    int layer, layers;
    DeltaHeads heads;

    DEVICE Float* state(int slot) const { return pool + (size_t(slot) * layers + layer) * heads.state_len(); }
    DEVICE Float* matrix(int slot, int head) const { return state(slot) + heads.tail_len() + size_t(head) * heads.matrix_len(); }

    // One of the last `TAIL` inputs, oldest first. It is null if the convolution does not reach so far.
    DEVICE Float* tail(int slot, int age) const {
        const int stored = age - (TAPS - heads.taps);
        return stored < 0 ? nullptr : state(slot) + stored * heads.conv_width();
    }

    // A place is a row if it is 0 or more, and nowhere if it is -1. The others count through the slots' tails.
    DEVICE Float* tail_at(int place) const { return place == -1 ? nullptr : tail((-2 - place) / TAIL, (-2 - place) % TAIL); }
};

struct DeltaChunk {
    int row, count;
    // The places of the inputs before its first row, oldest first.
    int before[TAIL];
};

// A slot of -1 is none.
struct DeltaRun {
    int row, count, first_chunk, from, to;
};

// For one chunk and value head. Past the chunk's end, tokens neither decay nor write.
struct alignas(16) ChunkGates {
    // The decay from the chunk's start through a token, that from after it to the end, and log₂ of the former.
    float from_start[CHUNK_TOKENS], to_end[CHUNK_TOKENS], log_decay[CHUNK_TOKENS];
    float beta[CHUNK_TOKENS];
};

DEVICE float softplus(float x) { return fmaxf(x, 0.0f) + log1pf(expf(-fabsf(x))); }
DEVICE float silu(float x) { return x * sigmoid(x); }
DEVICE float silu_slope(float x) { return sigmoid(x) * (1.0f + x * (1.0f - sigmoid(x))); }

// A token's β, its log decay g, and the slope of g in `a`.
struct TokenGates {
    float beta = 0.0f, g = 0.0f, g_slope = 0.0f;

    DEVICE static TokenGates of(const bf16* row, const float* a_log, const float* dt_bias, DeltaHeads heads, int head) {
        const float rate = -expf(a_log[head]), step = widen(row[heads.a_column(head)]) + dt_bias[head];
        return {sigmoid(widen(row[heads.b_column(head)])), rate * softplus(step), rate * sigmoid(step)};
    }
};

// The sums of a value over the lanes before this one, and over those after it.
struct LaneSums {
    float before = 0.0f, after = 0.0f;

    DEVICE explicit LaneSums(float total) {
        UNROLL for (int mask = 1; mask < 32; mask *= 2) {
            const float other = shuffle_xor(total, mask);
            before += lane_index() & mask ? other : 0.0f;
            after += lane_index() & mask ? 0.0f : other;
            total += other;
        }
    }
};

// What a lane holds of a head: of every 64 elements, two neighbours. Past the head they are zeros.
struct HeadLanes {
    static constexpr int COUNT = DELTA_DIM / 32;
    float at[COUNT] = {};

    DEVICE static int column(int index) { return 32 * index + 2 * lane_index(); }
    DEVICE float operator[](int index) const { return at[index]; }

    template <class Value>
    DEVICE static HeadLanes of(Value value) {
        HeadLanes lanes;
        UNROLL for (int i = 0; i < COUNT; i++) lanes.at[i] = value(i);
        return lanes;
    }

    template <class Element>
    DEVICE static HeadLanes load(const Element* head, int dim) {
        HeadLanes lanes;
        UNROLL for (int i = 0; i < COUNT; i += 2) {
            const auto pair = column(i) < dim ? *reinterpret_cast<const Pair<Element>*>(head + column(i)) : Pair<Element>{};
            UNROLL for (int j = 0; j < 2; j++) lanes.at[i + j] = as_float(pair.at[j]);
        }
        return lanes;
    }

    template <class Element>
    DEVICE void store(Element* head, int dim) const {
        UNROLL for (int i = 0; i < COUNT; i += 2) {
            if (column(i) < dim) store_pair(head + column(i), at[i], at[i + 1]);
        }
    }

    DEVICE void add(float factor, const HeadLanes& other) {
        UNROLL for (int i = 0; i < COUNT; i++) at[i] += factor * other[i];
    }

    DEVICE void add(const HeadLanes& factors, const HeadLanes& other) {
        UNROLL for (int i = 0; i < COUNT; i++) at[i] += factors[i] * other[i];
    }

    DEVICE float dot(const HeadLanes& other) const {
        float sum = 0.0f;
        UNROLL for (int i = 0; i < COUNT; i++) sum += at[i] * other[i];
        return across_lanes<Sum>(sum);
    }
};

// In a kernel with a warp for each head, whose grid's y is groups of heads.
DEVICE int warp_head() { return blockIdx.y * (blockDim.x / 32) + warp_index(); }

// Calls `use(token, load(token))` for each token in turn, with the loads of several in flight.
template <class Load, class Use>
DEVICE void for_each_token(int count, Load load, Use use) {
    constexpr int AT_ONCE = 4;
    NO_UNROLL for (int first = 0; first < count; first += AT_ONCE) {
        decltype(load(0)) loaded[AT_ONCE];
        UNROLL for (int i = 0; i < AT_ONCE; i++) loaded[i] = load(smaller(first + i, count - 1));
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            if (first + i < count) use(first + i, loaded[i]);
        }
    }
}

// A block of THREADS starts to fetch WIDTH columns of a tile, from `first_column` on. Past `rows` and `width` they are zeros.
template <int THREADS, int WIDTH, int D, int ROWS>
DEVICE void fetch_columns(SharedRows<D, ROWS>& tile, int first_column, const bf16* from, int stride, int rows, int width) {
    constexpr int CHUNKS = ROWS * WIDTH / 8;
    UNROLL for (int first = 0; first < CHUNKS; first += THREADS) {
        const int index = first + threadIdx.x, row = index / (WIDTH / 8), column = index % (WIDTH / 8) * 8;
        if (CHUNKS % THREADS && index >= CHUNKS) break;
        if (row < rows && column < width) {
            start_copy(&tile.at[row][first_column + column], from + row * stride + column);
        } else {
            chunk_at(&tile.at[row][first_column + column]) = Chunk{};
        }
    }
}
