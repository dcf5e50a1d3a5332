// Matrices of 16 rows in the registers of one warp, and their matmuls with tiles in shared memory.
//
// D is the widest head that a kernel serves. A narrower one is padded with zeros.
#pragma once

#include "common.cuh"

// A lane holds parts of two rows, 8 apart, and in each group of 8 columns two neighbours.
DEVICE int fragment_row(int half) { return lane_index() / 4 + 8 * half; }
DEVICE int fragment_column() { return 2 * (lane_index() % 4); }

// Where a lane's two rows start. One that does not exist is null.
template <class Element>
struct LaneRows {
    Element* at[2];
};

// Those among `count` rows that lie `stride` apart.
template <class Element>
DEVICE LaneRows<Element> lane_rows(Element* first, size_t stride, int count) {
    const auto row = [&](int half) { return fragment_row(half) < count ? first + fragment_row(half) * stride : nullptr; };
    return {{row(0), row(1)}};
}

// ROWS heads in shared memory. The padding spreads the rows of one load over all banks.
template <int D, int ROWS>
struct SharedRows {
    bf16 at[ROWS][D + 8];

    // Eight neighbouring threads start to fetch one row. Past `dim`, and for a null `head`, it is zeros.
    DEVICE void fetch_row(int row, const bf16* head, int dim) {
        UNROLL for (int round = 0; round < D / 64; round++) {
            const int column = 64 * round + 8 * (threadIdx.x % 8);
            if (head && column < dim) {
                start_copy(&at[row][column], head + column);
            } else {
                chunk_at(&at[row][column]) = Chunk{};
            }
        }
    }

    // The right side of a matmul that takes dot products with 16 of the rows, over 16 columns.
    DEVICE void load_for_dots(uint32_t (&right)[4], int first_row, int first_column) const {
        const int lane = lane_index();
        load_matrices<false>(right, &at[first_row + lane / 16 * 8 + lane % 8][first_column + lane / 8 % 2 * 8]);
    }

    // 16 x 16 elements as the left side of a matmul.
    DEVICE void load_left(uint32_t (&left)[4], int first_row, int first_column) const {
        const int lane = lane_index();
        load_matrices<false>(left, &at[first_row + lane % 16][first_column + lane / 16 * 8]);
    }

    // The same of the transposed tile.
    DEVICE void load_transposed(uint32_t (&left)[4], int first_row, int first_column) const {
        const int lane = lane_index();
        load_matrices<true>(left, &at[first_column + lane / 16 * 8 + lane % 8][first_row + lane / 8 % 2 * 8]);
    }
};

// Calls `visit(row)` for the rows that this thread helps to fetch, in a block of THREADS.
template <int ROWS, int THREADS, class Visit>
DEVICE void for_each_fetched_row(Visit visit) {
    constexpr int AT_ONCE = THREADS / 8;
    if (ROWS < AT_ONCE && threadIdx.x >= 8 * ROWS) return;
    UNROLL for (int first = 0; first < ROWS; first += AT_ONCE) visit(first + threadIdx.x / 8);
}

// Calls `use(stage, step)` for each step, while the copies that `fetch(stage, step)` started for the next are in flight.
template <class Stage, class Fetch, class Use>
DEVICE void pipeline(Stage (&stages)[2], int steps, Fetch fetch, Use use) {
    if (steps > 0) fetch(stages[0], 0);
    for (int step = 0; step < steps; step++) {
        finish_copies();
        __syncthreads();
        if (step + 1 < steps) fetch(stages[(step + 1) % 2], step + 1);
        use(stages[step % 2], step);
    }
}

// 16 heads in bf16, as the left side of a matmul.
template <int D>
struct Operand {
    uint32_t at[D / 16][4];

    DEVICE static Operand load(LaneRows<const bf16> rows, int dim) {
        Operand operand;
        UNROLL for (int step = 0; step < D / 16; step++) {
            UNROLL for (int i = 0; i < 4; i++) {
                const bf16* row = rows.at[i % 2];
                const int column = 16 * step + 8 * (i / 2) + fragment_column();
                operand.at[step][i] = row && column < dim ? *reinterpret_cast<const uint32_t*>(row + column) : 0;
            }
        }
        return operand;
    }

    // The lane's part of 16 columns.
    DEVICE Chunk fragment(int step) const { return {{at[step][0], at[step][1], at[step][2], at[step][3]}}; }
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

    // Calls `visit(value, half, column)` for each.
    template <class Visit>
    DEVICE void for_each(Visit visit) const {
        UNROLL for (int group = 0; group < N / 8; group++) {
            UNROLL for (int i = 0; i < 4; i++) visit(at[group][i], i / 2, 8 * group + fragment_column() + i % 2);
        }
    }

    // The lane's part of 16 columns in bf16, as the left side of a matmul.
    DEVICE Chunk fragment(int step) const {
        return chunk_of([&](int i) { return at[2 * step + i / 4][i % 4]; });
    }

    // Adds a matmul of 16 x 16 matrices to the columns from `16 * pair` on.
    DEVICE void add_matmul(int pair, const uint32_t (&left)[4], const uint32_t (&right)[4]) {
        multiply_add(at[2 * pair], left, right[0], right[1]);
        multiply_add(at[2 * pair + 1], left, right[2], right[3]);
    }

    // Adds the dot products of `left` with N of the rows, from `first` on.
    template <class Left, int D, int ROWS>
    DEVICE void add_dots(const Left& left, const SharedRows<D, ROWS>& rows, int first) {
        UNROLL for (int step = 0; step < D / 16; step++) {
            const Chunk fragment = left.fragment(step);
            UNROLL for (int pair = 0; pair < N / 16; pair++) {
                uint32_t right[4];
                rows.load_for_dots(right, first + 16 * pair, 16 * step);
                add_matmul(pair, fragment.pairs, right);
            }
        }
    }

    // Adds N columns of 16 of the rows, each times its weight.
    template <int D, int ROWS>
    DEVICE void add_rows(const uint32_t (&weights)[4], const SharedRows<D, ROWS>& rows, int first, int first_column) {
        const int lane = lane_index();
        UNROLL for (int pair = 0; pair < N / 16; pair++) {
            uint32_t right[4];
            load_matrices<true>(right, &rows.at[first + lane % 16][first_column + 16 * pair + lane / 16 * 8]);
            add_matmul(pair, weights, right);
        }
    }

    // The same for COUNT of the rows, with the weights in bf16.
    template <int COUNT, int D, int ROWS>
    DEVICE void add_mix(const Sums<COUNT>& weights, const SharedRows<D, ROWS>& rows, int first, int first_column) {
        UNROLL for (int step = 0; step < COUNT / 16; step++) add_rows(weights.fragment(step).pairs, rows, first + 16 * step, first_column);
    }

    // Stores the first `width` columns, in bf16 or in f32.
    template <class Element>
    DEVICE void store(LaneRows<Element> rows, int width) const {
        UNROLL for (int group = 0; group < N / 8; group++) {
            UNROLL for (int half = 0; half < 2; half++) {
                const int column = 8 * group + fragment_column();
                if (rows.at[half] && column < width) store_pair(rows.at[half] + column, at[group][2 * half], at[group][2 * half + 1]);
            }
        }
    }
};
