// Each head's RMSNorm, times SiLU(z). Both kernels work in place.
//
// The grid is chunks by groups of value heads. A warp takes one head through a chunk's tokens.
#pragma once

#include "layout.cuh"

DEVICE HeadLanes gated_norm(const HeadLanes& x, const HeadLanes& z, const HeadLanes& weight, float epsilon, int dim) {
    const float inverse_rms = rsqrtf(x.dot(x) / dim + epsilon);
    return HeadLanes::of([&](int i) { return x[i] * inverse_rms * weight[i] * silu(z[i]); });
}

// Where a warp's head lies in each token's rows.
struct GatedHead {
    DeltaHeads heads;
    DeltaChunk chunk;

    DEVICE size_t output(int token) const { return size_t(chunk.row + token) * heads.value_width() + warp_head() * heads.value_dim; }
    DEVICE size_t z(int token) const { return size_t(chunk.row + token) * heads.fused_width() + heads.z_column(warp_head()); }
};

KERNEL(128, 4) delta_norm(bf16* outputs, const bf16* projected, const float* norm, const int* chunks, float epsilon, DELTA_HEADS) {
    OWN_DELTA_HEADS;
    if (warp_head() >= heads.value) return;
    const GatedHead head{heads, entry_at<DeltaChunk>(chunks, blockIdx.x)};
    const HeadLanes weight = HeadLanes::load(norm, value_dim);
    struct Token {
        HeadLanes x, z;
    };
    const auto load = [&](int token) {
        return Token{HeadLanes::load(outputs + head.output(token), value_dim), HeadLanes::load(projected + head.z(token), value_dim)};
    };
    for_each_token(head.chunk.count, load, [&](int token, const Token& own) {
        gated_norm(own.x, own.z, weight, epsilon, value_dim).store(outputs + head.output(token), value_dim);
    });
}

// It puts dO in the place of O. `d_norm` takes the term of each chunk and head for the weight, unless it is null.
KERNEL(128, 4)
delta_norm_backward(bf16* outputs, bf16* d_projected, float* d_norm, const bf16* d_gated, const bf16* projected, const float* norm,
                    const int* chunks, float epsilon, DELTA_HEADS) {
    OWN_DELTA_HEADS;
    if (warp_head() >= heads.value) return;
    const GatedHead head{heads, entry_at<DeltaChunk>(chunks, blockIdx.x)};
    const HeadLanes weight = HeadLanes::load(norm, value_dim);
    HeadLanes d_weight;
    struct Token {
        HeadLanes x, z, dy;
    };
    const auto load = [&](int token) {
        return Token{HeadLanes::load(outputs + head.output(token), value_dim), HeadLanes::load(projected + head.z(token), value_dim),
                     HeadLanes::load(d_gated + head.output(token), value_dim)};
    };
    for_each_token(head.chunk.count, load, [&](int token, const Token& own) {
        const float inverse_rms = rsqrtf(own.x.dot(own.x) / value_dim + epsilon);
        const HeadLanes unit = HeadLanes::of([&](int i) { return own.x[i] * inverse_rms; });
        const HeadLanes d_normed = HeadLanes::of([&](int i) { return own.dy[i] * silu(own.z[i]); });
        const HeadLanes d_unit = HeadLanes::of([&](int i) { return d_normed[i] * weight[i]; });
        const float along = d_unit.dot(unit) / value_dim;
        d_weight.add(d_normed, unit);
        HeadLanes::of([&](int i) { return (d_unit[i] - unit[i] * along) * inverse_rms; }).store(outputs + head.output(token), value_dim);
        HeadLanes::of([&](int i) { return own.dy[i] * unit[i] * weight[i] * silu_slope(own.z[i]); }).store(d_projected + head.z(token), value_dim);
    });
    if (d_norm) d_weight.store(d_norm + size_t(blockIdx.x) * heads.value_width() + warp_head() * value_dim, value_dim);
}
