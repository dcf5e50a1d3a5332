// A matmul's bias, and dropout. A block for each row, which may have any width.
#pragma once

#include "common.cuh"

KERNEL(1024) add_bias(bf16* rows, const float* bias, int width) {
    bf16* row = rows + size_t(blockIdx.x) * width;
    for (int column = threadIdx.x; column < width; column += blockDim.x) row[column] = narrow(widen(row[column]) + bias[column]);
}

DEVICE uint32_t scramble(uint32_t bits) {
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bu;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35u;
    return bits ^ (bits >> 16);
}

KERNEL(1024) drop_out(bf16* kept, const bf16* x, size_t key, size_t threshold, float gain, int width) {
    const size_t row = size_t(blockIdx.x) * width;
    const uint32_t of_row = scramble(uint32_t(key) ^ scramble(blockIdx.x));
    for (int column = threadIdx.x; column < width; column += blockDim.x) {
        const bool is_dropped = scramble(of_row ^ (uint32_t(column) * 0x9e3779b1u)) < threshold;
        kept[row + column] = narrow(is_dropped ? 0.0f : widen(x[row + column]) * gain);
    }
}
