// Rotary embedding of a fused row, with the heads' norms. Without those, their weights are null.
//
// The grid is rows by groups of heads, with a warp for each head. D is the widest head that a kernel serves.
#pragma once

#include "projection.cuh"

// A block for each row: its cosines, and then its sines.
KERNEL(64) rotary_angles(float* angles, const uint32_t* positions, const float* frequencies, float scale, int pairs) {
    constexpr double TURNS_PER_RADIAN = 0.15915494309189535;
    float* row = angles + size_t(blockIdx.x) * 2 * pairs;
    for (int pair = threadIdx.x; pair < pairs; pair += blockDim.x) {
        // The product is rounded to f32, as in the code that the models were trained with. Whole turns go in f64.
        const double turns = double(float(positions[blockIdx.x]) * frequencies[pair]) * TURNS_PER_RADIAN;
        float sine, cosine;
        sincospif(float(2.0 * (turns - rint(turns))), &sine, &cosine);
        row[pair] = cosine * scale;
        row[pairs + pair] = sine * scale;
    }
}

// A head as `dim / 2` pairs of elements. Its first `rotated` elements pair among themselves, and so do the rest.
struct Pairing {
    int dim, rotated;

    DEVICE bool turns(int pair) const { return pair < rotated / 2; }
    DEVICE int low(int pair) const { return pair + (turns(pair) ? 0 : rotated / 2); }
    DEVICE int high(int pair) const { return pair + (turns(pair) ? rotated : dim) / 2; }
};

// What a lane holds of a head: of every 64 pairs, two neighbours.
template <int D>
struct HeadPart {
    static constexpr int COUNT = 2 * ((D + 127) / 128);
    float low[COUNT] = {}, high[COUNT] = {};

    DEVICE static int pair(int index) { return 32 * index + 2 * lane_index(); }

    // Past the head, each pair is (`absent`, 0).
    template <class Element>
    DEVICE static HeadPart load(const Element* head, Pairing pairing, float absent = 0.0f) {
        HeadPart part;
        UNROLL for (int i = 0; i < COUNT; i += 2) {
            // A lane past the head loads too. With no branch here, the loads of LoRA's ranks overlap.
            const bool exists = pair(i) < pairing.dim / 2;
            const int own = exists ? pair(i) : 0;
            const auto first = *reinterpret_cast<const Pair<Element>*>(head + pairing.low(own));
            const auto second = *reinterpret_cast<const Pair<Element>*>(head + pairing.high(own));
            UNROLL for (int j = 0; j < 2; j++) {
                part.low[i + j] = exists ? as_float(first.at[j]) : absent;
                part.high[i + j] = exists ? as_float(second.at[j]) : 0.0f;
            }
        }
        return part;
    }

    DEVICE void store(bf16* head, Pairing pairing) const {
        UNROLL for (int i = 0; i < COUNT; i += 2) {
            if (pair(i) >= pairing.dim / 2) continue;
            store_pair(head + pairing.low(pair(i)), low[i], low[i + 1]);
            store_pair(head + pairing.high(pair(i)), high[i], high[i + 1]);
        }
    }

    DEVICE float dot(const HeadPart& other) const {
        float sum = 0.0f;
        UNROLL for (int i = 0; i < COUNT; i++) sum += low[i] * other.low[i] + high[i] * other.high[i];
        return across_lanes<Sum>(sum);
    }

    // Sets each element to `change(itself, same place in other)`.
    template <class Change>
    DEVICE void update(const HeadPart& other, Change change) {
        UNROLL for (int i = 0; i < COUNT; i++) low[i] = change(low[i], other.low[i]), high[i] = change(high[i], other.high[i]);
    }

    DEVICE void rotate(const HeadPart& angles, float direction) {
        UNROLL for (int i = 0; i < COUNT; i++) {
            const float cosine = angles.low[i], sine = angles.high[i] * direction, old_low = low[i];
            low[i] = old_low * cosine - high[i] * sine;
            high[i] = high[i] * cosine + old_low * sine;
        }
    }
};

// Over all queries or all keys of a row: the mean of x², and that of x times the gradient of the normalised x.
struct NormMeans {
    float square, along;
};

// One head of this block's row.
template <int D>
struct Rotation {
    using Part = HeadPart<D>;
    const float *angles, *query_weight, *key_weight;
    bool norms_all_heads;
    int query_heads, key_heads;
    Pairing pairing;
    int head;

    DEVICE int heads() const { return query_heads + 2 * key_heads; }
    // 0 for a query, 1 for a key and 2 for a value.
    DEVICE int part() const { return (head >= query_heads) + (head >= query_heads + key_heads); }
    DEVICE size_t offset() const { return (size_t(blockIdx.x) * heads() + head) * pairing.dim; }
    DEVICE Part load(const bf16* rows) const { return Part::load(rows + offset(), pairing); }

    DEVICE Part load(Projection qkv) const {
        const int column = head * pairing.dim;
        Part x = qkv.bias ? Part::load(qkv.bias + column, pairing) : Part{};
        qkv.for_each_term(blockIdx.x, part(), [&](float factor, const bf16* term) {
            x.update(Part::load(term + column, pairing), [&](float sum, float value) { return sum + factor * value; });
        });
        return x;
    }

    // A pair that does not turn has a cosine of 1.
    DEVICE void rotate(Part& x, float direction) const {
        const int width = pairing.rotated;
        x.rotate(Part::load(angles + size_t(blockIdx.x) * width, {width, width}, 1.0f), direction);
    }

    DEVICE void weigh(Part& x, float factor) const {
        const int first = norms_all_heads ? (head - part() * query_heads) * pairing.dim : 0;
        const Part weight = Part::load((part() == 0 ? query_weight : key_weight) + first, pairing);
        x.update(weight, [&](float value, float scale) { return value * factor * scale; });
    }

    DEVICE NormMeans own(const float* means) const { return reinterpret_cast<const NormMeans*>(means)[2 * blockIdx.x + part()]; }
};

// For norms over all heads. The grid is rows by the two norms. Going forwards, `d_qkv_rope` is null.
KERNEL(256)
head_norm_means(float* means, const bf16* qkv, const bf16* lora_b, const float* bias, const bf16* d_qkv_rope, const float* angles,
                const float* query_weight, const float* key_weight, int stride, int rank, int query_heads, int key_heads, int dim,
                int rotated) {
    const int first = blockIdx.y * query_heads, count = blockIdx.y ? key_heads : query_heads;
    float squares = 0.0f, along = 0.0f;
    for (int head = first + warp_index(); head < first + count; head += blockDim.x / 32) {
        const Rotation<256> rotation{angles, query_weight, key_weight, true, query_heads, key_heads, {dim, rotated}, head};
        const auto x = rotation.load({qkv, lora_b, bias, stride, rank, rotation.heads() * dim});
        squares += x.dot(x);
        if (!d_qkv_rope) continue;
        auto dy = rotation.load(d_qkv_rope);
        rotation.rotate(dy, -1.0f);
        rotation.weigh(dy, 1.0f);
        along += x.dot(dy);
    }
    // All lanes of a warp hold its sums.
    const auto mean = [&](float sum) { return across_block<Sum>(lane_index() == 0 ? sum : 0.0f) / (count * dim); };
    const NormMeans own{mean(squares), mean(along)};
    if (threadIdx.x == 0) reinterpret_cast<NormMeans*>(means)[2 * blockIdx.x + blockIdx.y] = own;
}

template <int D>
DEVICE void rotary_forward(bf16* output, Projection qkv, const float* means, float epsilon, Rotation<D> rotation) {
    if (rotation.head >= rotation.heads()) return;
    auto x = rotation.load(qkv);
    if (rotation.part() < 2) {
        if (rotation.query_weight) {
            const float square = means ? rotation.own(means).square : x.dot(x) / rotation.pairing.dim;
            rotation.weigh(x, rsqrtf(square + epsilon));
        }
        rotation.rotate(x, 1.0f);
    }
    x.store(output + rotation.offset(), rotation.pairing);
}

template <int D>
DEVICE void rotary_backward(bf16* d_qkv, const bf16* d_qkv_rope, const bf16* qkv, const float* means, float epsilon, Rotation<D> rotation) {
    if (rotation.head >= rotation.heads()) return;
    const int dim = rotation.pairing.dim;
    auto dy = rotation.load(d_qkv_rope);
    if (rotation.part() < 2) {
        rotation.rotate(dy, -1.0f);
        if (rotation.query_weight) {
            const auto x = rotation.load(qkv);
            rotation.weigh(dy, 1.0f);
            const NormMeans mean = means ? rotation.own(means) : NormMeans{x.dot(x) / dim, x.dot(dy) / dim};
            const float inverse_rms = rsqrtf(mean.square + epsilon), pull = mean.along * inverse_rms * inverse_rms;
            dy.update(x, [&](float grad, float value) { return (grad - value * pull) * inverse_rms; });
        }
    }
    dy.store(d_qkv + rotation.offset(), rotation.pairing);
}

// With `means`, the norms are over all heads.
#define OWN_ROTATION(D)                                                                                                  \
    const int head = blockIdx.y * (blockDim.x / 32) + warp_index();                                                      \
    const float epsilon = head < query_heads ? query_epsilon : key_epsilon;                                              \
    const Rotation<D> rotation{angles, query_weight, key_weight, means != nullptr, query_heads, key_heads, {dim, rotated}, head}

#define ROTARY_KERNELS(D, BLOCKS)                                                                                        \
    KERNEL(256, BLOCKS)                                                                                                  \
    rotary_forward_##D(bf16* output, const bf16* qkv, const bf16* lora_b, const float* bias, const float* angles,        \
                       const float* query_weight, const float* key_weight, const float* means, int stride, int rank,     \
                       float query_epsilon, float key_epsilon, int query_heads, int key_heads, int dim, int rotated) {   \
        OWN_ROTATION(D);                                                                                                 \
        rotary_forward(output, {qkv, lora_b, bias, stride, rank, rotation.heads() * dim}, means, epsilon, rotation);     \
    }                                                                                                                    \
    KERNEL(256, BLOCKS)                                                                                                  \
    rotary_backward_##D(bf16* d_qkv, const bf16* d_qkv_rope, const bf16* qkv, const float* angles,                       \
                        const float* query_weight, const float* key_weight, const float* means, float query_epsilon,     \
                        float key_epsilon, int query_heads, int key_heads, int dim, int rotated) {                       \
        OWN_ROTATION(D);                                                                                                 \
        rotary_backward(d_qkv, d_qkv_rope, qkv, means, epsilon, rotation);                                               \
    }

ROTARY_KERNELS(64, 4)
ROTARY_KERNELS(128, 4)
ROTARY_KERNELS(256, 3)
