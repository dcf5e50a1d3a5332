// Matrices of 16 rows in the registers of one warp, and their matmuls with tiles in shared memory.
//
// D is the widest head that a kernel serves. A narrower one is padded with zeros.
#pragma once

#include "common.cuh"

// A lane holds parts of two rows, 8 apart, and in each group of 8 columns two neighbours.
DEVICE int fragment_row(int half) { return lane_index() / 4 + 8 * half; }
DEVICE int fragment_column() { return 2 * (lane_index() % 4); }

// ROWS heads in shared memory. The padding spreads the rows of one load over all banks.
template <int D, int ROWS>
struct SharedRows {
    bf16 at[ROWS][D + 8];

    // THREADS neighbouring threads start to fetch `head(row)` for the first `count` rows, and zero the rest.
    template <int THREADS, class Head>
    DEVICE void fetch(int count, int dim, Head head) {
        UNROLL for (int round = 0; round < ROWS * (D / 8) / THREADS; round++) {
            const int index = round * THREADS + threadIdx.x % THREADS, row = index / (D / 8), column = index % (D / 8) * 8;
            if (row < count && column < dim) {
                start_copy(&at[row][column], head(row) + column);
            } else {
                chunk_at(&at[row][column]) = Chunk{};
            }
        }
    }
};

// 16 heads in bf16, as the left side of a matmul.
template <int D>
struct Operand {
    uint32_t at[D / 16][4];

    DEVICE Operand(const bf16* first, size_t stride, int count, int dim) {
        UNROLL for (int step = 0; step < D / 16; step++) {
            UNROLL for (int i = 0; i < 4; i++) {
                const int row = fragment_row(i % 2), column = 16 * step + 8 * (i / 2) + fragment_column();
                const bool exists = row < count && column < dim;
                at[step][i] = exists ? *reinterpret_cast<const uint32_t*>(first + row * stride + column) : 0;
            }
        }
    }
};

// 16 x N sums in f32.
template <int N>
struct Sums {
    float at[N / 8][4] = {};

    // Sets each to `change(value, half, column, same place in other)`.
    template <class Change>
    DEVICE void update(const Sums& other, Change change) {
        UNROLL for (int group = 0; group < N / 8; group++) {
            UNROLL for (int i = 0; i < 4; i++) {
                at[group][i] = change(at[group][i], i / 2, 8 * group + fragment_column() + i % 2, other.at[group][i]);
            }
        }
    }

    template <class Change>
    DEVICE void update(Change change) {
        update(*this, [&](float value, int half, int column, float) { return change(value, half, column); });
    }

    // Adds the dot products of `left` with N of the rows, from `first` on.
    template <int D, int ROWS>
    DEVICE void add_dots(const Operand<D>& left, const SharedRows<D, ROWS>& rows, int first) {
        const int lane = lane_index();
        UNROLL for (int step = 0; step < D / 16; step++) {
            UNROLL for (int pair = 0; pair < N / 16; pair++) {
                uint32_t right[4];
                load_matrices<false>(right, &rows.at[first + 16 * pair + lane / 16 * 8 + lane % 8][16 * step + lane / 8 % 2 * 8]);
                multiply_add(at[2 * pair], left.at[step], right[0], right[1]);
                multiply_add(at[2 * pair + 1], left.at[step], right[2], right[3]);
            }
        }
    }

    // Adds COUNT of the rows, from `first` on, each times its weight in bf16.
    template <int COUNT, int ROWS>
    DEVICE void add_mix(const Sums<COUNT>& weights, const SharedRows<N, ROWS>& rows, int first) {
        const int lane = lane_index();
        UNROLL for (int step = 0; step < COUNT / 16; step++) {
            uint32_t left[4];
            UNROLL for (int i = 0; i < 4; i++) {
                const float(&group)[4] = weights.at[2 * step + i / 2];
                left[i] = round_pair(group[i % 2 * 2], group[i % 2 * 2 + 1]);
            }
            UNROLL for (int pair = 0; pair < N / 16; pair++) {
                uint32_t right[4];
                load_matrices<true>(right, &rows.at[first + 16 * step + lane % 16][16 * pair + lane / 16 * 8]);
                multiply_add(at[2 * pair], left, right[0], right[1]);
                multiply_add(at[2 * pair + 1], left, right[2], right[3]);
            }
        }
    }

    DEVICE void store(bf16* first, size_t stride, int count, int dim) const {
        UNROLL for (int group = 0; group < N / 8; group++) {
            UNROLL for (int half = 0; half < 2; half++) {
                const int row = fragment_row(half), column = 8 * group + fragment_column();
                if (row < count && column < dim) {
                    *reinterpret_cast<uint32_t*>(first + row * stride + column) =
                        round_pair(at[group][2 * half], at[group][2 * half + 1]);
                }
            }
        }
    }
};
