// The embedding lookup, RMSNorm with the residual, and SwiGLU.
#pragma once

#include "projection.cuh"

#define EACH_CHUNK(column, width) for (int column = 8 * threadIdx.x; column < width; column += 8 * blockDim.x)

// A block for each row, here and in the norms.
KERNEL(1024) look_up(bf16* rows, const bf16* table, const uint32_t* ids, float scale, int width) {
    EACH_CHUNK(column, width) {
        const Chunk stored = chunk_at(table + size_t(ids[blockIdx.x]) * width + column);
        chunk_at(rows + size_t(blockIdx.x) * width + column) = chunk_of([&](int i) { return stored[i] * scale; });
    }
}

// Without a branch, `sum` is not written.
KERNEL(1024)
norm_forward(bf16* sum, bf16* normed, const bf16* stream, const bf16* branch, const bf16* lora_b, const float* bias,
             const float* weight, int stride, int rank, float epsilon, int width) {
    const size_t row = size_t(blockIdx.x) * width;
    const Projection projection{branch, lora_b, bias, stride, rank, width};
    float squares = 0.0f;
    EACH_CHUNK(column, width) {
        Chunk x = chunk_at(stream + row + column);
        if (branch) {
            const Floats added = projection.chunk(blockIdx.x, 0, column);
            x = chunk_of([&](int i) { return x[i] + added.at[i]; });
            chunk_at(sum + row + column) = x;
        }
        UNROLL for (int i = 0; i < 8; i++) squares += x[i] * x[i];
    }
    const float inverse_rms = rsqrtf(across_block<Sum>(squares) / width + epsilon);
    EACH_CHUNK(column, width) {
        const Chunk x = chunk_at((branch ? sum : stream) + row + column);
        chunk_at(normed + row + column) = chunk_of([&](int i) { return x[i] * inverse_rms * weight[column + i]; });
    }
}

KERNEL(1024)
norm_backward(bf16* d_sum, const bf16* sum, const bf16* d_normed, const bf16* d_stream, const float* weight, float epsilon,
              int width) {
    const size_t row = size_t(blockIdx.x) * width;
    float squares = 0.0f, along = 0.0f;
    EACH_CHUNK(column, width) {
        const Chunk x = chunk_at(sum + row + column), dy = chunk_at(d_normed + row + column);
        UNROLL for (int i = 0; i < 8; i++) {
            squares += x[i] * x[i];
            along += x[i] * dy[i] * weight[column + i];
        }
    }
    const float inverse_rms = rsqrtf(across_block<Sum>(squares) / width + epsilon);
    const float pull = across_block<Sum>(along) / width * inverse_rms * inverse_rms;
    EACH_CHUNK(column, width) {
        const Chunk x = chunk_at(sum + row + column), dy = chunk_at(d_normed + row + column);
        const Chunk rest = d_stream ? chunk_at(d_stream + row + column) : Chunk{};
        chunk_at(d_sum + row + column) =
            chunk_of([&](int i) { return (dy[i] * weight[column + i] - x[i] * pull) * inverse_rms + rest[i]; });
    }
}

// x · sigmoid(linear · x + cubic · x³), which is SiLU or GELU's approximation by tanh.
struct Activation {
    float linear, cubic;

    DEVICE float open(float x) const { return sigmoid(x * (linear + cubic * x * x)); }
    DEVICE float operator()(float x) const { return x * open(x); }
    DEVICE float slope(float x) const { return open(x) * (1.0f + x * (1.0f - open(x)) * (linear + 3.0f * cubic * x * x)); }
};

// A warp for each row, so that a block's warps read the same part of LoRA's B. The grid is groups of rows by parts of a row.
// Gate and up are two `parts`, each with its adapter, or one.
KERNEL(256)
swiglu_forward(bf16* output, const bf16* gate_up, const bf16* lora_b, const float* bias, int stride, int rank, int parts,
               float linear, float cubic, int rows, int width) {
    const int row = blockIdx.x * (blockDim.x / 32) + warp_index(), column = 8 * (32 * blockIdx.y + lane_index());
    if (row >= rows || column >= width) return;
    const Projection projection{gate_up, lora_b, bias, stride, rank, 2 * width};
    const Activation activation{linear, cubic};
    const Floats gate = projection.chunk(row, 0, column), up = projection.chunk(row, parts - 1, width + column);
    chunk_at(output + size_t(row) * width + column) = chunk_of([&](int i) { return activation(gate.at[i]) * up.at[i]; });
}

// The grid is rows by parts of a row.
KERNEL(256) swiglu_backward(bf16* d_gate_up, const bf16* gate_up, const bf16* d_output, float linear, float cubic, int width) {
    const size_t row = size_t(blockIdx.x) * width;
    const int column = 8 * (blockIdx.y * blockDim.x + threadIdx.x);
    if (column >= width) return;
    const Activation activation{linear, cubic};
    const Chunk gate = chunk_at(gate_up + 2 * row + column), up = chunk_at(gate_up + 2 * row + width + column);
    const Chunk dy = chunk_at(d_output + row + column);
    chunk_at(d_gate_up + 2 * row + column) = chunk_of([&](int i) { return dy[i] * up[i] * activation.slope(gate[i]); });
    chunk_at(d_gate_up + 2 * row + width + column) = chunk_of([&](int i) { return dy[i] * activation(gate[i]); });
}
