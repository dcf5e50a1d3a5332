// The causal convolution with SiLU, and the unit length of queries and keys.
//
// The grid is chunks by groups of heads. A warp takes one head of q, k or v through a chunk's tokens.
#pragma once

#include "layout.cuh"

// One head's last inputs and their weights. The last of each is the token's own.
struct Convolution {
    int column, dim;
    // That of a query or a key. It is 0 for a value, which keeps its own.
    float length;
    HeadLanes weights[TAPS], inputs[TAPS];

    // `head` counts through those of q, k and v.
    DEVICE Convolution(const float* conv, DeltaHeads heads, int head) {
        const bool is_value = head >= 2 * heads.key;
        column = is_value ? heads.v_column(head - 2 * heads.key) : head * heads.key_dim;
        dim = is_value ? heads.value_dim : heads.key_dim;
        length = is_value ? 0.0f : head < heads.key ? rsqrtf(float(dim)) : 1.0f;
        UNROLL for (int tap = 0; tap < TAPS; tap++) {
            const int stored = tap - (TAPS - heads.taps);
            if (stored >= 0) weights[tap] = load(conv + stored * heads.conv_width());
        }
    }

    // This head's part of a row, or zeros for none.
    template <class Element>
    DEVICE HeadLanes load(const Element* row) const {
        return row ? HeadLanes::load(row + column, dim) : HeadLanes{};
    }

    template <class Element>
    DEVICE void store(Element* row, const HeadLanes& lanes) const {
        lanes.store(row + column, dim);
    }

    DEVICE void start(const DeltaChunk& chunk, const bf16* projected, StatePool<const float> states) {
        UNROLL for (int age = 0; age < TAIL; age++) {
            const int place = chunk.before[age];
            inputs[age + 1] = place >= 0 ? load(projected + size_t(place) * states.heads.fused_width()) : load(states.tail_at(place));
        }
    }

    // Takes in a token, and gives the sum that SiLU is applied to.
    DEVICE HeadLanes advance(const HeadLanes& input) {
        HeadLanes sum;
        UNROLL for (int tap = 0; tap < TAPS; tap++) {
            inputs[tap] = tap < TAIL ? inputs[tap + 1] : input;
            sum.add(weights[tap], inputs[tap]);
        }
        return sum;
    }

    DEVICE HeadLanes output(const HeadLanes& sum) const {
        const HeadLanes x = HeadLanes::of([&](int i) { return silu(sum[i]); });
        const float scale = length > 0.0f ? length * rsqrtf(x.dot(x) + L2_EPSILON) : 1.0f;
        return HeadLanes::of([&](int i) { return x[i] * scale; });
    }

    DEVICE HeadLanes sum_gradient(const HeadLanes& sum, HeadLanes dy) const {
        if (length > 0.0f) {
            const HeadLanes x = HeadLanes::of([&](int i) { return silu(sum[i]); });
            const float inverse = rsqrtf(x.dot(x) + L2_EPSILON), pull = x.dot(dy) * inverse * inverse;
            dy = HeadLanes::of([&](int i) { return (dy[i] - x[i] * pull) * inverse * length; });
        }
        return HeadLanes::of([&](int i) { return dy[i] * silu_slope(sum[i]); });
    }
};

KERNEL(128, 4)
delta_convolve(bf16* mixed, const bf16* projected, const float* conv, const float* pool, const int* chunks, int layer, int layers,
               DELTA_HEADS) {
    OWN_DELTA_HEADS;
    if (warp_head() >= 2 * heads.key + heads.value) return;
    const DeltaChunk chunk = entry_at<DeltaChunk>(chunks, blockIdx.x);
    Convolution head(conv, heads, warp_head());
    head.start(chunk, projected, {pool, layer, layers, heads});
    for_each_token(
        chunk.count, [&](int token) { return head.load(projected + size_t(chunk.row + token) * heads.fused_width()); },
        [&](int token, const HeadLanes& input) {
            head.store(mixed + size_t(chunk.row + token) * heads.conv_width(), head.output(head.advance(input)));
        });
}

// A chunk's gradient for the inputs before it goes to `d_before`. `d_conv` takes its term of the weights', unless it is null.
KERNEL(128, 3)
delta_convolve_backward(bf16* d_projected, float* d_before, float* d_conv, const bf16* d_mixed, const bf16* projected,
                        const float* conv, const float* pool, const int* chunks, int layer, int layers, DELTA_HEADS) {
    OWN_DELTA_HEADS;
    if (warp_head() >= 2 * heads.key + heads.value) return;
    const DeltaChunk chunk = entry_at<DeltaChunk>(chunks, blockIdx.x);
    Convolution head(conv, heads, warp_head());
    head.start(chunk, projected, {pool, layer, layers, heads});
    HeadLanes d_inputs[TAPS], d_weights[TAPS];
    // No later token reads the oldest input of this one.
    const auto retire = [&](int token) {
        if (token < TAIL) {
            head.store(d_before + (size_t(blockIdx.x) * TAIL + token) * heads.conv_width(), d_inputs[0]);
        } else {
            head.store(d_projected + size_t(chunk.row + token - TAIL) * heads.fused_width(), d_inputs[0]);
        }
        UNROLL for (int tap = 0; tap < TAPS; tap++) d_inputs[tap] = tap < TAIL ? d_inputs[tap + 1] : HeadLanes{};
    };
    struct Token {
        HeadLanes input, dy;
    };
    const auto load = [&](int token) {
        const size_t row = chunk.row + token;
        return Token{head.load(projected + row * heads.fused_width()), head.load(d_mixed + row * heads.conv_width())};
    };
    for_each_token(chunk.count, load, [&](int token, const Token& own) {
        const HeadLanes d_sum = head.sum_gradient(head.advance(own.input), own.dy);
        UNROLL for (int tap = 0; tap < TAPS; tap++) {
            d_inputs[tap].add(d_sum, head.weights[tap]);
            d_weights[tap].add(d_sum, head.inputs[tap]);
        }
        retire(token);
    });
    NO_UNROLL for (int token = chunk.count; token < chunk.count + TAIL; token++) retire(token);
    UNROLL for (int tap = 0; tap < TAPS; tap++) {
        const int stored = tap - (TAPS - taps);
        if (d_conv && stored >= 0) head.store(d_conv + (size_t(blockIdx.x) * taps + stored) * heads.conv_width(), d_weights[tap]);
    }
}

// An input that other chunks or a kept tail read, and where the table lists the places of their gradients for it.
struct Junction {
    int place, first, end;
};

// The grid is junctions by parts of a row. Each element has one writer, so the sums have a fixed order.
KERNEL(256)
delta_join_tails(bf16* d_projected, float* d_pool, const float* d_before, const int* junctions, int layer, int layers, DELTA_HEADS) {
    OWN_DELTA_HEADS;
    const StatePool<float> d_states{d_pool, layer, layers, heads};
    const Junction junction = entry_at<Junction>(junctions, blockIdx.x);
    const int column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column >= heads.conv_width()) return;
    float sum = 0.0f;
    for (int index = junction.first; index < junction.end; index++) {
        const int place = junctions[index];
        if (const float* term = place >= 0 ? d_before + size_t(place) * heads.conv_width() : d_states.tail_at(place)) sum += term[column];
    }
    if (junction.place >= 0) {
        bf16& element = d_projected[size_t(junction.place) * heads.fused_width() + column];
        element = narrow(widen(element) + sum);
    } else if (float* d_tail = d_states.tail_at(junction.place)) {
        d_tail[column] += sum;
    }
}
