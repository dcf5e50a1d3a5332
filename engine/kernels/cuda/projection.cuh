// A linear layer's output, as the kernel after it reads it.
//
// In decoding, LoRA's A is more rows of the base weight, and the reader adds B's term and the bias. Otherwise the rank
// is 0, and `lora_b` and `bias` are null.
#pragma once

#include "common.cuh"

struct Floats {
    float at[8];
};

struct Projection {
    // Each row holds the base's outputs, and then `rank` values of x · Aᵀ for each part: queries, keys and values, say.
    const bf16* values;
    // The parts' scaled Bᵀ side by side, as `rank` rows of `outputs`.
    const bf16* lora_b;
    const float* bias;
    int stride, rank, outputs;

    // Calls `add(factor, row)` for each row of `outputs` whose multiple belongs to this part of the output.
    template <class Add>
    DEVICE void for_each_term(int row, int part, Add add) const {
        const bf16* own = values + size_t(row) * stride;
        add(1.0f, own);
        UNROLL_BY_8 for (int r = 0; r < rank; r++) add(widen(own[outputs + part * rank + r]), lora_b + size_t(r) * outputs);
    }

    DEVICE Floats chunk(int row, int part, int column) const {
        Floats sum;
        UNROLL for (int i = 0; i < 8; i++) sum.at[i] = bias ? bias[column + i] : 0.0f;
        for_each_term(row, part, [&](float factor, const bf16* term) {
            const Chunk loaded = chunk_at(term + column);
            UNROLL for (int i = 0; i < 8; i++) sum.at[i] += factor * loaded[i];
        });
        return sum;
    }
};

// Adds the missing terms for a reader that cannot. The parts after the first start at these columns, or at `outputs` if
// there are fewer than four. A warp for each row: the grid is groups of rows by parts of a row.
KERNEL(256)
complete_projection(bf16* output, const bf16* values, const bf16* lora_b, const float* bias, int stride, int rank, int second,
                    int third, int fourth, int rows, int outputs) {
    const int row = blockIdx.x * (blockDim.x / 32) + warp_index(), first = 8 * (32 * blockIdx.y + lane_index());
    if (row >= rows || first >= outputs) return;
    const Projection projection{values, lora_b, bias, stride, rank, outputs};
    const auto part_at = [&](int column) { return (column >= second) + (column >= third) + (column >= fourth); };
    bf16* own = output + size_t(row) * outputs;
    if (outputs % 8 == 0 && part_at(first) == part_at(first + 7)) {
        const Floats sum = projection.chunk(row, part_at(first), first);
        chunk_at(own + first) = chunk_of([&](int i) { return sum.at[i]; });
        return;
    }
    // A part may be as narrow as a model has heads.
    NO_UNROLL for (int column = first; column < smaller(first + 8, outputs); column++) {
        float sum = bias ? bias[column] : 0.0f;
        projection.for_each_term(row, part_at(column), [&](float factor, const bf16* term) { sum += factor * widen(term[column]); });
        own[column] = narrow(sum);
    }
}
