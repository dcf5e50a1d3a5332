// The state's way through a run's chunks, and its gradient's way back. `solve.cuh` has the notation.
//
// The state's columns do not meet. So a warp keeps 16 of them in registers from the run's start to its end, in f32, as
// rows of Sᵀ, and everything that it computes is transposed likewise: a row for each value, a column for each token.
// The grid is runs times value heads, by parts of a head. D is the widest key that a kernel serves.
#pragma once

#include "solve.cuh"

constexpr int SCAN_THREADS = 128;

using TokenSums = Sums<CHUNK_TOKENS>;

DEVICE void scale_tokens(TokenSums& sums, const float (&factors)[CHUNK_TOKENS], float sign = 1.0f) {
    sums.update([&](float value, int, int token) { return value * sign * factors[token]; });
}

// As loaded, so that nothing waits for them before the next chunk.
struct TokenValues {
    bf16 at[CHUNK_TOKENS / 8][4];

    DEVICE TokenSums widened() const {
        TokenSums sums;
        UNROLL for (int group = 0; group < CHUNK_TOKENS / 8; group++) {
            UNROLL for (int i = 0; i < 4; i++) sums.at[group][i] = widen(at[group][i]);
        }
        return sums;
    }
};

template <int D>
struct ScanStage {
    SharedRows<D, CHUNK_TOKENS> queries, keys;
    SharedRows<CHUNK_TOKENS, CHUNK_TOKENS> inverse, scores;
    ChunkGates gates;
};

// A warp's share of the work. Chunks are counted from the run's first.
template <int D>
struct Scan {
    DeltaHeads heads;
    DeltaRun run;
    // Its first value within the head, and how many the head has from there on.
    int head, first_value, width;

    DEVICE Scan(const int* runs, DeltaHeads heads)
        : heads(heads),
          run(entry_at<DeltaRun>(runs, blockIdx.x / heads.value)),
          head(blockIdx.x % heads.value),
          first_value(16 * warp_head()),
          width(heads.value_dim - first_value) {}

    DEVICE int chunks() const { return (run.count + CHUNK_TOKENS - 1) / CHUNK_TOKENS; }
    DEVICE int tokens_from(int chunk) const { return run.count - chunk * CHUNK_TOKENS; }
    DEVICE size_t row(int chunk) const { return run.row + chunk * CHUNK_TOKENS; }
    DEVICE size_t item(int chunk) const { return size_t(run.first_chunk + chunk) * heads.value + head; }

    DEVICE void fetch(ScanStage<D>& stage, int chunk, const bf16* mixed, const bf16* solved, const float* gates) const {
        const int stride = heads.conv_width(), key_head = head / heads.group();
        const bf16 *rows = mixed + row(chunk) * stride, *squares = solved + item(chunk) * 2 * SQUARE_LEN;
        fetch_columns<SCAN_THREADS, D>(stage.queries, 0, rows + heads.q_column(key_head), stride, tokens_from(chunk), heads.key_dim);
        fetch_columns<SCAN_THREADS, D>(stage.keys, 0, rows + heads.k_column(key_head), stride, tokens_from(chunk), heads.key_dim);
        constexpr int SIDE = CHUNK_TOKENS, GATES_LEN = sizeof(ChunkGates) / sizeof(float);
        fetch_columns<SCAN_THREADS, SIDE>(stage.inverse, 0, squares, SIDE, SIDE, SIDE);
        fetch_columns<SCAN_THREADS, SIDE>(stage.scores, 0, squares + SQUARE_LEN, SIDE, SIDE, SIDE);
        const int first = 4 * threadIdx.x;
        if (first < GATES_LEN) start_copy(reinterpret_cast<float*>(&stage.gates) + first, gates + item(chunk) * GATES_LEN + first);
    }

    // `values` is the first head's column in rows that lie `stride` apart.
    DEVICE TokenValues load(const bf16* values, int stride, int chunk) const {
        const bf16* own = values + row(chunk) * stride + head * heads.value_dim + first_value;
        TokenValues loaded;
        UNROLL for (int group = 0; group < CHUNK_TOKENS / 8; group++) {
            UNROLL for (int i = 0; i < 4; i++) {
                const int token = 8 * group + fragment_column() + i % 2, value = fragment_row(i / 2);
                loaded.at[group][i] = token < tokens_from(chunk) && value < width ? own[token * stride + value] : 0;
            }
        }
        return loaded;
    }

    DEVICE void store(bf16* values, int stride, int chunk, const TokenSums& sums) const {
        bf16* own = values + row(chunk) * stride + head * heads.value_dim + first_value;
        sums.for_each([&](float sum, int half, int token) {
            if (token < tokens_from(chunk) && fragment_row(half) < width) own[token * stride + fragment_row(half)] = narrow(sum);
        });
    }

    DEVICE bool has(int half, int key) const { return fragment_row(half) < width && key < heads.key_dim; }
    DEVICE int index(int half, int key) const { return key * heads.value_dim + first_value + fragment_row(half); }

    DEVICE void load_state(Sums<D>& state, const float* matrix) const {
        state.update([&](float, int half, int key) { return has(half, key) ? matrix[index(half, key)] : 0.0f; });
    }

    DEVICE void store_state(float* matrix, const Sums<D>& state) const {
        state.for_each([&](float value, int half, int key) {
            if (has(half, key)) matrix[index(half, key)] = value;
        });
    }

    // For `gradient.cuh`, which multiplies it in bf16 too. It stays transposed.
    DEVICE void save_state(bf16* saved, int chunk, const Sums<D>& state) const {
        bf16* own = saved + item(chunk) * heads.matrix_len() + first_value * heads.key_dim;
        state.store(lane_rows(own, heads.key_dim, width), heads.key_dim);
    }
};

// The run's blocks share out the convolution's channels. Going from old to new, a tail can move on in place.
DEVICE void keep_tail(StatePool<float> states, const bf16* projected, DeltaRun run) {
    const DeltaHeads heads = states.heads;
    const int first = (blockIdx.x % heads.value * gridDim.y + blockIdx.y) * SCAN_THREADS + threadIdx.x;
    for (int column = first; column < heads.conv_width(); column += heads.value * gridDim.y * SCAN_THREADS) {
        for (int age = TAPS - heads.taps; age < TAIL; age++) {
            const int token = run.count - TAIL + age;
            states.tail(run.to, age)[column] = token >= 0      ? widen(projected[size_t(run.row + token) * heads.fused_width() + column])
                                               : run.from >= 0 ? states.tail(run.from, age + run.count)[column]
                                                               : 0.0f;
        }
    }
}

// Before a backward pass it saves U and each chunk's first state, and leaves the tails, which that pass reads, alone.
template <int D>
DEVICE void delta_scan(bf16* outputs, bf16* saved_updates, bf16* saved_states, StatePool<float> states, const bf16* mixed,
                       const bf16* solved, const float* gates, const bf16* projected, const int* runs) {
    SHARED(stages, ScanStage<D>[2]);
    const DeltaHeads heads = states.heads;
    const Scan<D> scan(runs, heads);
    if (!saved_states && scan.run.to >= 0) keep_tail(states, projected, scan.run);
    Sums<D> state;
    if (scan.run.from >= 0) scan.load_state(state, states.matrix(scan.run.from, scan.head));
    const auto values_of = [&](int chunk) { return scan.load(mixed + heads.v_column(0), heads.conv_width(), chunk); };
    TokenValues values = values_of(0);

    const auto fetch = [&](ScanStage<D>& stage, int chunk) { scan.fetch(stage, chunk, mixed, solved, gates); };
    pipeline(stages, scan.chunks(), fetch, [&](const ScanStage<D>& stage, int chunk) {
        if (scan.width <= 0) return;
        const ChunkGates& gate = stage.gates;
        if (saved_states) scan.save_state(saved_states, chunk, state);
        TokenSums errors, updates, output;
        errors.add_dots(state, stage.keys, 0);
        errors.update(values.widened(), [&](float recalled, int, int token, float value) {
            return gate.beta[token] * (value - gate.from_start[token] * recalled);
        });
        values = values_of(chunk + 1);
        updates.add_dots(errors, stage.inverse, 0);
        if (saved_updates) scan.store(saved_updates, heads.value_width(), chunk, updates);

        output.add_dots(state, stage.queries, 0);
        scale_tokens(output, gate.from_start);
        output.add_dots(updates, stage.scores, 0);
        scan.store(outputs, heads.value_width(), chunk, output);

        scale_tokens(updates, gate.to_end);
        state.update([&](float value, int, int) { return value * gate.from_start[CHUNK_TOKENS - 1]; });
        state.add_mix(updates, stage.keys, 0, 0);
    });
    if (scan.run.to >= 0) scan.store_state(states.matrix(scan.run.to, scan.head), state);
}

// It puts dV in the place of V, and saves the gradient of each chunk's last state. That of a run's first state goes to
// a row of `d_starts`, since several runs may start from one.
template <int D>
DEVICE void delta_scan_backward(bf16* mixed, bf16* saved_d_states, float* d_starts, StatePool<const float> d_states,
                                const bf16* d_outputs, const bf16* solved, const float* gates, const int* runs) {
    SHARED(stages, ScanStage<D>[2]);
    const DeltaHeads heads = d_states.heads;
    const Scan<D> scan(runs, heads);
    const int last = scan.chunks() - 1;
    Sums<D> d_state;
    if (scan.run.to >= 0) scan.load_state(d_state, d_states.matrix(scan.run.to, scan.head));
    TokenValues loaded = scan.load(d_outputs, heads.value_width(), last);

    const auto fetch = [&](ScanStage<D>& stage, int step) { scan.fetch(stage, last - step, mixed, solved, gates); };
    pipeline(stages, scan.chunks(), fetch, [&](const ScanStage<D>& stage, int step) {
        if (scan.width <= 0) return;
        const int chunk = last - step;
        const ChunkGates& gate = stage.gates;
        scan.save_state(saved_d_states, chunk, d_state);
        TokenSums d_updates, d_values, d_output = loaded.widened();
        if (chunk > 0) loaded = scan.load(d_outputs, heads.value_width(), chunk - 1);
        d_updates.add_dots(d_state, stage.keys, 0);
        scale_tokens(d_updates, gate.to_end);
        d_updates.add_mix(d_output, stage.scores, 0, 0);
        d_values.add_mix(d_updates, stage.inverse, 0, 0);
        scale_tokens(d_values, gate.beta);
        scan.store(mixed + heads.v_column(0), heads.conv_width(), chunk, d_values);

        scale_tokens(d_output, gate.from_start);
        scale_tokens(d_values, gate.from_start, -1.0f);
        d_state.update([&](float value, int, int) { return value * gate.from_start[CHUNK_TOKENS - 1]; });
        d_state.add_mix(d_output, stage.queries, 0, 0);
        d_state.add_mix(d_values, stage.keys, 0, 0);
    });
    if (scan.run.from >= 0) scan.store_state(d_starts + size_t(blockIdx.x) * heads.matrix_len(), d_state);
}

#define SCAN_KERNELS(D)                                                                                                       \
    KERNEL(SCAN_THREADS, 2)                                                                                                   \
    delta_scan_##D(bf16* outputs, bf16* saved_updates, bf16* saved_states, float* pool, const bf16* mixed, const bf16* solved, \
                   const float* gates, const bf16* projected, const int* runs, int layer, int layers, DELTA_HEADS) {          \
        OWN_DELTA_HEADS;                                                                                                      \
        delta_scan<D>(outputs, saved_updates, saved_states, {pool, layer, layers, heads}, mixed, solved, gates, projected, runs); \
    }                                                                                                                         \
    KERNEL(SCAN_THREADS, 2)                                                                                                   \
    delta_scan_backward_##D(bf16* mixed, bf16* saved_d_states, float* d_starts, const float* d_pool, const bf16* d_outputs,   \
                            const bf16* solved, const float* gates, const int* runs, int layer, int layers, DELTA_HEADS) {    \
        OWN_DELTA_HEADS;                                                                                                      \
        delta_scan_backward<D>(mixed, saved_d_states, d_starts, {d_pool, layer, layers, heads}, d_outputs, solved, gates, runs); \
    }

SCAN_KERNELS(32)
SCAN_KERNELS(128)
