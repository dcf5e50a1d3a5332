// bf16 in memory, and reductions.
#pragma once

using bf16 = uint16_t;

constexpr float LOG2_E = 1.44269504088896f;
// Stands for minus infinity where that would be subtracted from itself.
constexpr float LOWEST = -1e30f;

DEVICE int lane_index() { return threadIdx.x % 32; }
DEVICE int warp_index() { return threadIdx.x / 32; }
DEVICE size_t grid_index() { return size_t(blockIdx.x) * blockDim.x + threadIdx.x; }
DEVICE int smaller(int a, int b) { return a < b ? a : b; }
DEVICE int larger(int a, int b) { return a > b ? a : b; }

DEVICE float sigmoid(float x) { return __fdividef(1.0f, 1.0f + fast_exp2(-x * LOG2_E)); }

DEVICE float widen(bf16 value) { return __uint_as_float(uint32_t(value) << 16); }
DEVICE float first_of(uint32_t pair) { return __uint_as_float(pair << 16); }
DEVICE float second_of(uint32_t pair) { return __uint_as_float(pair & 0xffff0000); }
DEVICE bf16 narrow(float value) { return bf16(round_pair(value, 0.0f)); }

DEVICE float as_float(float value) { return value; }
DEVICE float as_float(bf16 value) { return widen(value); }
DEVICE void assign(float& to, float value) { to = value; }
DEVICE void assign(bf16& to, float value) { to = narrow(value); }

// Two neighbours, in one access.
template <class Element>
struct alignas(2 * sizeof(Element)) Pair {
    Element at[2];
};

DEVICE void store_pair(bf16* to, float first, float second) { *reinterpret_cast<uint32_t*>(to) = round_pair(first, second); }
DEVICE void store_pair(float* to, float first, float second) { *reinterpret_cast<Pair<float>*>(to) = {{first, second}}; }

// A struct of ints that the host has written into a table.
template <class Entry>
DEVICE Entry entry_at(const int* first, int index) {
    return reinterpret_cast<const Entry*>(first)[index];
}

// Eight neighbours: the widest access of one thread.
struct alignas(16) Chunk {
    uint32_t pairs[4];

    DEVICE float operator[](int index) const { return index % 2 ? second_of(pairs[index / 2]) : first_of(pairs[index / 2]); }
};

DEVICE Chunk& chunk_at(bf16* address) { return *reinterpret_cast<Chunk*>(address); }
DEVICE Chunk chunk_at(const bf16* address) { return *reinterpret_cast<const Chunk*>(address); }

// The chunk of `value(0)` to `value(7)`.
template <class Value>
DEVICE Chunk chunk_of(Value value) {
    Chunk chunk;
    UNROLL for (int pair = 0; pair < 4; pair++) chunk.pairs[pair] = round_pair(value(2 * pair), value(2 * pair + 1));
    return chunk;
}

struct Sum {
    DEVICE float operator()(float a, float b) const { return a + b; }
};

struct Max {
    DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Gives each of LANES neighbouring lanes the result over them all.
template <class Join, int LANES = 32>
DEVICE float across_lanes(float value) {
    UNROLL for (int mask = LANES / 2; mask > 0; mask /= 2) value = Join()(value, shuffle_xor(value, mask));
    return value;
}

template <class Join>
DEVICE float across_block(float value) {
    SHARED(of_warp, float[32]);
    value = across_lanes<Join>(value);
    // The last call's readers must be done.
    __syncthreads();
    if (lane_index() == 0) of_warp[warp_index()] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < int(blockDim.x / 32); warp++) value = Join()(value, of_warp[warp]);
    return value;
}
