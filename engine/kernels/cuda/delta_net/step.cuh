// One token of each sequence, from its projection to its gated output. Each state is read once and written once.
#pragma once

#include "convolution.cuh"
#include "gated_norm.cuh"

constexpr int STEP_WARPS = 8;
// The most value heads of one key head.
constexpr int DELTA_GROUP = 16;

struct StepRow {
    // A graph's table has idle rows. A new sequence must not read what its slot held before.
    enum Kind : int { IDLE, NEW, CONTINUED } kind;
    int slot;
};

// The grid is rows by key heads. A block takes all value heads of its key head, so no other reads the tails that it moves.
KERNEL(32 * STEP_WARPS, 2)
delta_step(bf16* outputs, float* pool, const bf16* projected, const float* conv, const float* a_log, const float* dt_bias,
           const float* norm, const int* table, float epsilon, int layer, int layers, DELTA_HEADS) {
    OWN_DELTA_HEADS;
    // The query, the key, and then the values.
    SHARED(mixed, float[2 + DELTA_GROUP][DELTA_DIM]);
    // Each warp's terms of Sᵀq and of Sᵀk.
    SHARED(terms, float[2][STEP_WARPS][DELTA_DIM]);
    SHARED(decays, float[DELTA_GROUP]);
    SHARED(betas, float[DELTA_GROUP]);
    const StepRow own = entry_at<StepRow>(table, blockIdx.x);
    const StatePool<float> states{pool, layer, layers, heads};
    const int first_head = blockIdx.y * heads.group(), warp = warp_index();
    const bf16* row = projected + size_t(blockIdx.x) * heads.fused_width();
    const auto output = [&](int head) { return outputs + size_t(blockIdx.x) * heads.value_width() + head * value_dim; };
    if (own.kind == StepRow::IDLE) {
        for (int column = threadIdx.x; column < heads.group() * value_dim; column += blockDim.x) output(first_head)[column] = 0;
        return;
    }

    if (warp == STEP_WARPS - 1 && lane_index() < heads.group()) {
        const TokenGates token = TokenGates::of(row, a_log, dt_bias, heads, first_head + lane_index());
        decays[lane_index()] = fast_exp2(token.g * LOG2_E);
        betas[lane_index()] = token.beta;
    }
    for (int part = warp; part < 2 + heads.group(); part += STEP_WARPS) {
        Convolution head(conv, heads, part < 2 ? part * heads.key + blockIdx.y : 2 * heads.key + first_head + part - 2);
        UNROLL for (int age = 0; age < TAIL; age++) {
            if (own.kind == StepRow::CONTINUED) head.inputs[age + 1] = head.load(states.tail(own.slot, age));
        }
        head.output(head.advance(head.load(row))).store(mixed[part], DELTA_DIM);
        UNROLL for (int age = 0; age < TAIL; age++) {
            if (float* tail = states.tail(own.slot, age)) head.store(tail, head.inputs[age + 1]);
        }
    }

    NO_UNROLL for (int member = 0; member < heads.group(); member++) {
        constexpr int ROWS = DELTA_DIM / STEP_WARPS;
        const int head = first_head + member, first_key = warp * ROWS;
        float* matrix = states.matrix(own.slot, head) + first_key * value_dim;
        const int stored_rows = own.kind == StepRow::CONTINUED ? key_dim - first_key : 0;
        HeadLanes state[ROWS];
        UNROLL for (int i = 0; i < ROWS; i++) state[i] = HeadLanes::load(matrix + i * value_dim, i < stored_rows ? value_dim : 0);
        // The inputs are whole, and the last head's terms have been read.
        __syncthreads();
        UNROLL for (int part = 0; part < 2; part++) {
            HeadLanes sum;
            UNROLL for (int i = 0; i < ROWS; i++) sum.add(mixed[part][first_key + i], state[i]);
            sum.store(terms[part][warp], DELTA_DIM);
        }
        __syncthreads();

        const float decay = decays[member], beta = betas[member];
        const auto vector = [&](int part) { return HeadLanes::load(mixed[part], DELTA_DIM); };
        const auto recalled = [&](int part) {
            HeadLanes sum;
            NO_UNROLL for (int other = 0; other < STEP_WARPS; other++) sum.add(decay, HeadLanes::load(terms[part][other], DELTA_DIM));
            return sum;
        };
        HeadLanes update;
        update.add(beta, vector(2 + member));
        update.add(-beta, recalled(1));
        UNROLL for (int i = 0; i < ROWS; i++) {
            const float key = mixed[1][first_key + i];
            const HeadLanes moved = HeadLanes::of([&](int j) { return decay * state[i][j] + key * update[j]; });
            moved.store(matrix + i * value_dim, first_key + i < key_dim ? value_dim : 0);
        }
        if (warp > 0) continue;
        // The new state's output, from the old one's.
        HeadLanes x = recalled(0);
        x.add(vector(0).dot(vector(1)), update);
        const HeadLanes z = HeadLanes::load(row + heads.z_column(head), value_dim);
        gated_norm(x, z, HeadLanes::load(norm, value_dim), epsilon, value_dim).store(output(head), value_dim);
    }
}

// All layers of one slot, with a thread for each 16 bytes.
KERNEL(256) copy_state(float* to, const float* from, size_t count) {
    if (4 * grid_index() < count) reinterpret_cast<Chunk*>(to)[grid_index()] = reinterpret_cast<const Chunk*>(from)[grid_index()];
}
