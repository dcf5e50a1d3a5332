// Rotary embedding of a fused row, with the heads' norms. Without those, their weights are null.
//
// The grid is rows by groups of heads, with a warp for each head. A head has up to 128 elements, so a lane holds
// two neighbours from its first half and the two that they pair with.
#pragma once

#include "common.cuh"

struct HeadPart {
    float low[2], high[2];

    DEVICE float dot(const HeadPart& other) const {
        return across_lanes<Sum>(low[0] * other.low[0] + low[1] * other.low[1] + high[0] * other.high[0] +
                                 high[1] * other.high[1]);
    }
};

DEVICE float as_float(float value) { return value; }
DEVICE float as_float(bf16 value) { return widen(value); }

template <class Element>
DEVICE HeadPart load_part(const Element* head, int dim) {
    struct alignas(2 * sizeof(Element)) Pair { Element at[2]; };
    if (4 * lane_index() >= dim) return {};
    const Pair low = reinterpret_cast<const Pair*>(head)[lane_index()];
    const Pair high = reinterpret_cast<const Pair*>(head + dim / 2)[lane_index()];
    return {{as_float(low.at[0]), as_float(low.at[1])}, {as_float(high.at[0]), as_float(high.at[1])}};
}

DEVICE void store_part(bf16* head, int dim, const HeadPart& part) {
    if (4 * lane_index() >= dim) return;
    reinterpret_cast<uint32_t*>(head)[lane_index()] = round_pair(part.low[0], part.low[1]);
    reinterpret_cast<uint32_t*>(head + dim / 2)[lane_index()] = round_pair(part.high[0], part.high[1]);
}

template <class Join>
DEVICE HeadPart joined(const HeadPart& a, const HeadPart& b, Join join) {
    return {{join(a.low[0], b.low[0]), join(a.low[1], b.low[1])}, {join(a.high[0], b.high[0]), join(a.high[1], b.high[1])}};
}

// The first half of `angles` holds the cosines, and the second the sines.
DEVICE HeadPart rotated(const HeadPart& x, const HeadPart& angles, float direction) {
    HeadPart y;
    UNROLL for (int i = 0; i < 2; i++) {
        const float cos = angles.low[i], sin = angles.high[i] * direction;
        y.low[i] = x.low[i] * cos - x.high[i] * sin;
        y.high[i] = x.high[i] * cos + x.low[i] * sin;
    }
    return y;
}

KERNEL(256)
rotary_forward(bf16* output, const bf16* qkv, const float* angles, const float* query_weight, const float* key_weight,
               float query_epsilon, float key_epsilon, int query_heads, int key_heads, int dim) {
    const int head = blockIdx.y * (blockDim.x / 32) + warp_index(), heads = query_heads + 2 * key_heads;
    if (head >= heads) return;
    const size_t offset = (size_t(blockIdx.x) * heads + head) * dim;
    HeadPart x = load_part(qkv + offset, dim);
    if (head < query_heads + key_heads) {
        if (const float* weight = head < query_heads ? query_weight : key_weight) {
            const float inverse_rms = rsqrtf(x.dot(x) / dim + (head < query_heads ? query_epsilon : key_epsilon));
            x = joined(x, load_part(weight, dim), [&](float value, float scale) { return value * inverse_rms * scale; });
        }
        x = rotated(x, load_part(angles + size_t(blockIdx.x) * dim, dim), 1.0f);
    }
    store_part(output + offset, dim, x);
}

KERNEL(256)
rotary_backward(bf16* d_qkv, const bf16* d_qkv_rope, const bf16* qkv, const float* angles, const float* query_weight,
                const float* key_weight, float query_epsilon, float key_epsilon, int query_heads, int key_heads, int dim) {
    const int head = blockIdx.y * (blockDim.x / 32) + warp_index(), heads = query_heads + 2 * key_heads;
    if (head >= heads) return;
    const size_t offset = (size_t(blockIdx.x) * heads + head) * dim;
    HeadPart dy = load_part(d_qkv_rope + offset, dim);
    if (head < query_heads + key_heads) {
        dy = rotated(dy, load_part(angles + size_t(blockIdx.x) * dim, dim), -1.0f);
        if (const float* weight = head < query_heads ? query_weight : key_weight) {
            const HeadPart x = load_part(qkv + offset, dim);
            const float inverse_rms = rsqrtf(x.dot(x) / dim + (head < query_heads ? query_epsilon : key_epsilon));
            dy = joined(dy, load_part(weight, dim), [](float value, float scale) { return value * scale; });
            const float pull = x.dot(dy) / dim * inverse_rms * inverse_rms;
            dy = joined(dy, x, [&](float grad, float value) { return (grad - value * pull) * inverse_rms; });
        }
    }
    store_part(d_qkv + offset, dim, dy);
}
