// Sums, a matmul's bias, dropout, and adding rows by index. Rows may have any width.
#pragma once

#include "common.cuh"

// A block for each row, here, for the bias and in dropout.
KERNEL(1024) add_rows(bf16* sum, const bf16* a, const bf16* b, int width) {
    const size_t row = size_t(blockIdx.x) * width;
    if (width % 8) {
        for (size_t at = row + threadIdx.x; at < row + width; at += blockDim.x) sum[at] = narrow(widen(a[at]) + widen(b[at]));
        return;
    }
    for (size_t at = row + 8 * threadIdx.x; at < row + width; at += 8 * blockDim.x) {
        const Chunk left = chunk_at(a + at), right = chunk_at(b + at);
        chunk_at(sum + at) = chunk_of([&](int i) { return left[i] + right[i]; });
    }
}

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

// A row of the target, and where the table lists the rows that are added to it.
struct Destination {
    int row, first, end;
};

// The grid is destinations by parts of a row. Each element has one writer, so the sums have a fixed order.
template <class Element>
DEVICE void index_add(Element* target, const float* rows, const int* table, int stride, int first_column, int width) {
    const Destination destination = entry_at<Destination>(table, blockIdx.x);
    const int column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column >= width) return;
    Element& element = target[size_t(destination.row) * stride + first_column + column];
    float sum = as_float(element);
    UNROLL_BY_8 for (int index = destination.first; index < destination.end; index++) sum += rows[size_t(table[index]) * width + column];
    assign(element, sum);
}

KERNEL(256) index_add_f32(float* target, const float* rows, const int* table, int stride, int first_column, int width) {
    index_add(target, rows, table, stride, first_column, width);
}

KERNEL(256) index_add_bf16(bf16* target, const float* rows, const int* table, int stride, int first_column, int width) {
    index_add(target, rows, table, stride, first_column, width);
}
