// The gradients of queries, keys and gates, for every chunk at once, from what the two scans saved.
//
// `solve.cuh` has the notation. With dS' the gradient of the state after the chunk, and ε the decay to its end:
//
//     X = lower(D ∘ dO · Uᵀ)               dQ = γ · dO · Sᵀ + X · K
//     Y = −strictly lower(D ∘ dV · Uᵀ)     dK = ε · U · dS'ᵀ − γ · dV · Sᵀ + Xᵀ · Q + (Y + Yᵀ) · K
//
// A token's g scales every path from a write before it to a read from it on, and its gradient is the sum over those
// paths. The shorter form as a difference of large terms would, in bf16, leave only noise in a head that forgets fast.
#pragma once

#include "layout.cuh"

constexpr int GRADIENT_WARPS = 8, GRADIENT_THREADS = 32 * GRADIENT_WARPS;
// How many of a head's values a stage holds.
constexpr int SLICE = 16;

struct GradientStage {
    SharedRows<DELTA_DIM, SLICE> state, d_state;
    // dO, dV and U, side by side.
    SharedRows<3 * SLICE, CHUNK_TOKENS> tokens;
};

// What each warp has found of g's gradient, by the 16 tokens of its rows or of its columns.
struct DecayTerms {
    // Paths that end at a token, that start at one and end within the chunk, and that start at one and leave it.
    float ending[GRADIENT_WARPS][16], starting[GRADIENT_WARPS][16], leaving[GRADIENT_WARPS][16];
    // Those that pass through the whole chunk, before their decay.
    float passing[GRADIENT_WARPS];
    // dV · U, which gives β's.
    float own_update[CHUNK_TOKENS];
};

// A warp has 16 tokens by 32 keys of dQ and dK, and a quarter of X or Y with the same rows.
struct GradientWarp {
    int index;

    DEVICE int first_token() const { return index % 2 * 16; }
    DEVICE int token(int half) const { return first_token() + fragment_row(half); }
    DEVICE int first_key() const { return index / 2 * 32; }
    DEVICE int first_writer() const { return index / 2 % 2 * 16; }
    // 0 for X, and 1 for Y.
    DEVICE int square() const { return index / 4; }
};

// Gives each lane the sums of its two rows of `term(value, half, column)`.
template <int N, class Term>
DEVICE void add_row_sums(float (&sums)[2], const Sums<N>& values, Term term) {
    float own[2] = {};
    values.for_each([&](float value, int half, int column) { own[half] += term(value, half, column); });
    UNROLL for (int half = 0; half < 2; half++) sums[half] += across_lanes<Sum, 4>(own[half]);
}

DEVICE void store_row_sums(float (&to)[16], const float (&sums)[2]) {
    if (fragment_column() == 0) to[fragment_row(0)] = sums[0], to[fragment_row(1)] = sums[1];
}

DEVICE void store_column_sums(float (&to)[16], const Sums<16>& values) {
    UNROLL for (int i = 0; i < 4; i++) {
        float sum = values.at[i / 2][i % 2] + values.at[i / 2][2 + i % 2];
        UNROLL for (int mask = 4; mask < 32; mask *= 2) sum += shuffle_xor(sum, mask);
        if (fragment_row(0) == 0) to[i / 2 * 8 + fragment_column() + i % 2] = sum;
    }
}

// For a warp with a lane for each token.
DEVICE float log_decay_gradient(const DecayTerms& terms, float chunk_decay) {
    const int token = lane_index();
    float net = 0.0f, leaving = 0.0f, passing = 0.0f;
    UNROLL for (int index = 0; index < GRADIENT_WARPS; index++) {
        const GradientWarp warp{index};
        if (warp.first_token() == token / 16 * 16) net += terms.ending[index][token % 16], leaving += terms.leaving[index][token % 16];
        if (warp.first_writer() == token / 16 * 16) net -= terms.starting[index][token % 16];
        passing += terms.passing[index];
    }
    return net + LaneSums(net).after + LaneSums(leaving).before + chunk_decay * passing;
}

// The grid is chunks by key heads. A block adds up the value heads of its key head, and puts dQ and dK in the place of Q
// and K. `d_rates` takes the chunk's terms for A_log and then for dt_bias, unless it is null.
KERNEL(GRADIENT_THREADS, 1)
delta_gradient(bf16* mixed, bf16* d_projected, float* d_rates, const bf16* saved_states, const bf16* saved_d_states,
               const bf16* d_outputs, const bf16* updates, const float* gates, const bf16* projected, const float* a_log,
               const float* dt_bias, const int* chunks, DELTA_HEADS) {
    OWN_DELTA_HEADS;
    SHARED(stages, GradientStage[2]);
    SHARED(queries, SharedRows<DELTA_DIM, CHUNK_TOKENS>);
    SHARED(keys, SharedRows<DELTA_DIM, CHUNK_TOKENS>);
    SHARED(squares, SharedRows<CHUNK_TOKENS, CHUNK_TOKENS>[2]);
    SHARED(terms, DecayTerms);
    const DeltaChunk chunk = entry_at<DeltaChunk>(chunks, blockIdx.x);
    const GradientWarp warp{warp_index()};
    const bool has_keys = warp.first_key() < key_dim;
    const int stride = heads.conv_width(), slices = (value_dim + SLICE - 1) / SLICE;
    bf16* rows = mixed + size_t(chunk.row) * stride;
    const auto head_of = [&](int step) { return int(blockIdx.y) * heads.group() + step / slices; };
    const auto item_of = [&](int step) { return size_t(blockIdx.x) * heads.value + head_of(step); };

    const auto fetch = [&](GradientStage& stage, int step) {
        const int first = step % slices * SLICE, width = value_dim - first, column = head_of(step) * value_dim + first;
        const size_t in_states = item_of(step) * heads.matrix_len() + first * key_dim;
        const size_t in_rows = size_t(chunk.row) * heads.value_width() + column;
        fetch_columns<GRADIENT_THREADS, DELTA_DIM>(stage.state, 0, saved_states + in_states, key_dim, width, key_dim);
        fetch_columns<GRADIENT_THREADS, DELTA_DIM>(stage.d_state, 0, saved_d_states + in_states, key_dim, width, key_dim);
        fetch_columns<GRADIENT_THREADS, SLICE>(stage.tokens, 0, d_outputs + in_rows, heads.value_width(), chunk.count, width);
        fetch_columns<GRADIENT_THREADS, SLICE>(stage.tokens, SLICE, rows + heads.v_column(0) + column, stride, chunk.count, width);
        fetch_columns<GRADIENT_THREADS, SLICE>(stage.tokens, 2 * SLICE, updates + in_rows, heads.value_width(), chunk.count, width);
    };

    // Over the value heads. `dots` is the warp's quarter of Q · Kᵀ or of K · Kᵀ.
    Sums<32> d_queries, d_keys;
    Sums<16> dots;
    // Over one head's slices: dO · Sᵀ, dV · Sᵀ, U · dS'ᵀ, the quarter of dO · Uᵀ or of dV · Uᵀ, and S · dS'.
    Sums<32> by_output, by_error, by_update;
    Sums<16> square;
    float passing = 0.0f;

    const auto add_slice = [&](const GradientStage& stage) {
        uint32_t left[4], right[4];
        stage.tokens.load_left(left, warp.first_token(), warp.square() * SLICE);
        stage.tokens.load_for_dots(right, warp.first_writer(), 2 * SLICE);
        square.add_matmul(0, left, right);
        const int row = threadIdx.x / (DELTA_DIM / 8), column = threadIdx.x % (DELTA_DIM / 8) * 8;
        const Chunk state = chunk_at(&stage.state.at[row][column]), d_state = chunk_at(&stage.d_state.at[row][column]);
        UNROLL for (int i = 0; i < 8; i++) passing += state[i] * d_state[i];
        if (!has_keys) return;
        const auto add = [&](Sums<32>& sums, int part, const SharedRows<DELTA_DIM, SLICE>& matrix) {
            stage.tokens.load_left(left, warp.first_token(), part * SLICE);
            sums.add_rows(left, matrix, 0, warp.first_key());
        };
        add(by_output, 0, stage.state);
        add(by_error, 1, stage.state);
        add(by_update, 2, stage.d_state);
    };

    // Shares X, Y and the terms of g's gradient, and adds the terms of dQ and dK that go through a state.
    const auto share_head = [&](const ChunkGates& gate) {
        square.update([&](float value, int half, int column) {
            const int token = warp.token(half), writer = warp.first_writer() + column;
            if (warp.square() == 1 && writer == token) terms.own_update[token] = value;
            if (writer > token - warp.square()) return 0.0f;
            return (warp.square() ? -value : value) * fast_exp2(gate.log_decay[token] - gate.log_decay[writer]);
        });
        square.store(lane_rows(&squares[warp.square()].at[warp.first_token()][warp.first_writer()], CHUNK_TOKENS + 8, 16), 16);
        square.update(dots, [&](float value, int half, int column, float dot) {
            return warp.first_writer() + column < warp.token(half) ? value * dot : 0.0f;
        });
        float ending[2] = {}, leaving[2] = {};
        add_row_sums(ending, square, [](float value, int, int) { return value; });
        store_column_sums(terms.starting[warp.index], square);

        const auto add = [&](Sums<32>& sum, Sums<32>& term, const float* decays, float sign, const auto& inputs, float (&paths)[2]) {
            const float factors[2] = {sign * decays[warp.token(0)], sign * decays[warp.token(1)]};
            sum.update(term, [&](float value, int half, int, float added) { return value + factors[half] * added; });
            add_row_sums(paths, term, [&](float value, int half, int key) {
                return factors[half] * value * widen(inputs.at[warp.token(half)][warp.first_key() + key]);
            });
            term = {};
        };
        if (has_keys) {
            add(d_queries, by_output, gate.from_start, 1.0f, queries, ending);
            add(d_keys, by_error, gate.from_start, -1.0f, keys, ending);
            add(d_keys, by_update, gate.to_end, 1.0f, keys, leaving);
        }
        store_row_sums(terms.ending[warp.index], ending);
        store_row_sums(terms.leaving[warp.index], leaving);
        passing = across_lanes<Sum>(passing);
        if (lane_index() == 0) terms.passing[warp.index] = passing;
        square = {};
        passing = 0.0f;
    };

    const auto add_squares = [&] {
        UNROLL for (int first = 0; first < CHUNK_TOKENS; first += 16) {
            uint32_t left[4];
            squares[0].load_left(left, warp.first_token(), first);
            d_queries.add_rows(left, keys, first, warp.first_key());
            squares[0].load_transposed(left, warp.first_token(), first);
            d_keys.add_rows(left, queries, first, warp.first_key());
            squares[1].load_left(left, warp.first_token(), first);
            d_keys.add_rows(left, keys, first, warp.first_key());
            squares[1].load_transposed(left, warp.first_token(), first);
            d_keys.add_rows(left, keys, first, warp.first_key());
        }
    };

    const auto store_gates = [&](const ChunkGates& gate, int head) {
        const int lane = lane_index();
        const float d_g = log_decay_gradient(terms, gate.from_start[CHUNK_TOKENS - 1]);
        TokenGates token;
        if (lane < chunk.count) {
            const size_t row = size_t(chunk.row + lane) * heads.fused_width();
            token = TokenGates::of(projected + row, a_log, dt_bias, heads, head);
            // dV and U each have a factor of β, and the sigmoid's slope has one.
            d_projected[row + heads.b_column(head)] = narrow(terms.own_update[lane] * (1.0f - token.beta) / fmaxf(token.beta, 1e-15f));
            d_projected[row + heads.a_column(head)] = narrow(d_g * token.g_slope);
        }
        if (!d_rates) return;
        const float d_a_log = across_lanes<Sum>(d_g * token.g), d_dt_bias = across_lanes<Sum>(d_g * token.g_slope);
        if (lane < 2) d_rates[(size_t(blockIdx.x) * 2 + lane) * heads.value + head] = lane ? d_dt_bias : d_a_log;
    };

    fetch_columns<GRADIENT_THREADS, DELTA_DIM>(queries, 0, rows + heads.q_column(blockIdx.y), stride, chunk.count, key_dim);
    fetch_columns<GRADIENT_THREADS, DELTA_DIM>(keys, 0, rows + heads.k_column(blockIdx.y), stride, chunk.count, key_dim);
    pipeline(stages, heads.group() * slices, fetch, [&](const GradientStage& stage, int step) {
        for (int column = 0; step == 0 && column < key_dim; column += 16) {
            uint32_t left[4], right[4];
            (warp.square() ? keys : queries).load_left(left, warp.first_token(), column);
            keys.load_for_dots(right, warp.first_writer(), column);
            dots.add_matmul(0, left, right);
        }
        add_slice(stage);
        if ((step + 1) % slices) return;
        const ChunkGates& gate = reinterpret_cast<const ChunkGates*>(gates)[item_of(step)];
        share_head(gate);
        __syncthreads();
        if (has_keys) add_squares();
        if (warp.index == GRADIENT_WARPS - 1) store_gates(gate, head_of(step));
    });

    const auto store = [&](const Sums<32>& sums, int column) {
        bf16* first = rows + warp.first_token() * stride + column + warp.first_key();
        sums.store(lane_rows(first, stride, chunk.count - warp.first_token()), key_dim - warp.first_key());
    };
    store(d_queries, heads.q_column(blockIdx.y));
    store(d_keys, heads.k_column(blockIdx.y));
}

// Adds up the chunks' terms of a weight's gradient, in a fixed order.
KERNEL(256) sum_rows(float* sums, const float* terms, int rows, int width) {
    const size_t column = grid_index();
    if (column >= size_t(width)) return;
    float sum = 0.0f;
    UNROLL_BY_8 for (int row = 0; row < rows; row++) sum += terms[size_t(row) * width + column];
    sums[column] = sum;
}
