// The sigmoid gate on attention's output. The grid is rows by parts of a row, with a thread for each chunk.
#pragma once

#include "common.cuh"

// Where this thread's chunk of a gated projection lies there, and where it lies once the gates are apart.
struct GatedChunk {
    bool exists, is_gate;
    size_t joined, apart;

    DEVICE GatedChunk(int query_width, int fused_width, int dim) {
        const int column = 8 * (blockIdx.y * blockDim.x + threadIdx.x);
        const bool is_of_query = column < 2 * query_width;
        exists = column < fused_width + query_width;
        is_gate = is_of_query && column / dim % 2;
        joined = size_t(blockIdx.x) * (fused_width + query_width) + column;
        apart = size_t(blockIdx.x) * (is_gate ? query_width : fused_width) +
                (is_of_query ? column / (2 * dim) * dim + column % dim : column - query_width);
    }
};

KERNEL(256) split_gates(bf16* qkv, bf16* gates, const bf16* projected, int query_width, int fused_width, int dim) {
    const GatedChunk own(query_width, fused_width, dim);
    if (own.exists) chunk_at((own.is_gate ? gates : qkv) + own.apart) = chunk_at(projected + own.joined);
}

KERNEL(256) join_gates(bf16* projected, const bf16* qkv, const bf16* gates, int query_width, int fused_width, int dim) {
    const GatedChunk own(query_width, fused_width, dim);
    if (own.exists) chunk_at(projected + own.joined) = chunk_at((own.is_gate ? gates : qkv) + own.apart);
}

KERNEL(256) gate_forward(bf16* output, const bf16* input, const bf16* gates, int width) {
    const int column = 8 * (blockIdx.y * blockDim.x + threadIdx.x);
    if (column >= width) return;
    const size_t at = size_t(blockIdx.x) * width + column;
    const Chunk x = chunk_at(input + at), gate = chunk_at(gates + at);
    chunk_at(output + at) = chunk_of([&](int i) { return x[i] * sigmoid(gate[i]); });
}

KERNEL(256) gate_backward(bf16* d_input, bf16* d_gates, const bf16* input, const bf16* gates, const bf16* d_output, int width) {
    const int column = 8 * (blockIdx.y * blockDim.x + threadIdx.x);
    if (column >= width) return;
    const size_t at = size_t(blockIdx.x) * width + column;
    const Chunk x = chunk_at(input + at), gate = chunk_at(gates + at), dy = chunk_at(d_output + at);
    chunk_at(d_input + at) = chunk_of([&](int i) { return dy[i] * sigmoid(gate[i]); });
    chunk_at(d_gates + at) = chunk_of([&](int i) { return dy[i] * x[i] * sigmoid(gate[i]) * (1.0f - sigmoid(gate[i])); });
}
