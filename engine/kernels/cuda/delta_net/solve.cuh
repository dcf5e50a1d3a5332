// All of a chunk that does not depend on the state, so that every chunk can be done at once.
//
// With γₜ the decay from the chunk's start through token t, and Dₜₛ = γₜ / γₛ, the tokens write kₜ ⊗ uₜ to the state S:
//
//     U = N · β · (V − γ · K · S)      N = (I + β · strictly lower(D ∘ K · Kᵀ))⁻¹
//     O = γ · Q · S + P · U            P = lower(D ∘ Q · Kᵀ)
#pragma once

#include "layout.cuh"

constexpr int SOLVE_WARPS = 4;
constexpr int SQUARE_LEN = CHUNK_TOKENS * CHUNK_TOKENS;

// 16 rows of a left side serve as a right side, with two registers swapped.
DEVICE void add_dots_of_operands(Sums<CHUNK_TOKENS>& sums, int pair, const Operand<16>& left, const Operand<16>& right) {
    sums.add_matmul(pair, left.at[0], {right.at[0][0], right.at[0][2], right.at[0][1], right.at[0][3]});
}

// The grid is chunks by groups of value heads, with a warp for each. `solved` takes N and then P.
KERNEL(32 * SOLVE_WARPS, 3)
delta_solve(bf16* solved, float* gates, const bf16* mixed, const bf16* projected, const float* a_log, const float* dt_bias,
            const int* chunks, DELTA_HEADS) {
    OWN_DELTA_HEADS;
    struct Work {
        float lower[CHUNK_TOKENS][CHUNK_TOKENS], log_decay[CHUNK_TOKENS], beta[CHUNK_TOKENS];
    };
    SHARED(of_warp, Work[SOLVE_WARPS]);
    const int head = warp_head(), lane = lane_index();
    if (head >= heads.value) return;
    Work& work = of_warp[warp_index()];
    const DeltaChunk chunk = entry_at<DeltaChunk>(chunks, blockIdx.x);
    const size_t item = size_t(blockIdx.x) * heads.value + head;

    TokenGates token;
    if (lane < chunk.count) token = TokenGates::of(projected + size_t(chunk.row + lane) * heads.fused_width(), a_log, dt_bias, heads, head);
    const LaneSums others(token.g);
    ChunkGates& own = reinterpret_cast<ChunkGates*>(gates)[item];
    own.log_decay[lane] = work.log_decay[lane] = (others.before + token.g) * LOG2_E;
    own.beta[lane] = work.beta[lane] = token.beta;
    own.from_start[lane] = fast_exp2(work.log_decay[lane]);
    own.to_end[lane] = fast_exp2(others.after * LOG2_E);
    __syncwarp();

    Sums<CHUNK_TOKENS> key_dots[2], query_dots[2];
    const int key_head = head / heads.group(), stride = heads.conv_width();
    for (int column = 0; column < key_dim; column += 16) {
        const auto load = [&](int first_column, int tile) {
            const bf16* first = mixed + size_t(chunk.row + 16 * tile) * stride + first_column + column;
            return Operand<16>::load(lane_rows(first, stride, chunk.count - 16 * tile), key_dim - column);
        };
        const Operand<16> keys[2] = {load(heads.k_column(key_head), 0), load(heads.k_column(key_head), 1)};
        UNROLL for (int tile = 0; tile < 2; tile++) {
            const Operand<16> queries = load(heads.q_column(key_head), tile);
            UNROLL for (int pair = 0; pair <= tile; pair++) {
                add_dots_of_operands(key_dots[tile], pair, keys[tile], keys[pair]);
                add_dots_of_operands(query_dots[tile], pair, queries, keys[pair]);
            }
        }
    }

    bf16* inverse = solved + item * 2 * SQUARE_LEN;
    UNROLL for (int tile = 0; tile < 2; tile++) {
        const auto row_of = [&](int half) { return 16 * tile + fragment_row(half); };
        const auto decayed = [&](float dot, int half, int column) {
            return column <= row_of(half) ? dot * fast_exp2(work.log_decay[row_of(half)] - work.log_decay[column]) : 0.0f;
        };
        query_dots[tile].update(decayed);
        query_dots[tile].store(lane_rows(inverse + SQUARE_LEN + 16 * tile * CHUNK_TOKENS, CHUNK_TOKENS, 16), CHUNK_TOKENS);
        key_dots[tile].update([&](float dot, int half, int column) { return work.beta[row_of(half)] * decayed(dot, half, column); });
        key_dots[tile].store(lane_rows(work.lower[16 * tile], CHUNK_TOKENS, 16), CHUNK_TOKENS);
    }
    __syncwarp();

    // Forward substitution in f32, with a lane for each column.
    float column[CHUNK_TOKENS];
    UNROLL for (int row = 0; row < CHUNK_TOKENS; row++) {
        float sum = row == lane;
        UNROLL for (int earlier = 0; earlier < row; earlier++) sum -= work.lower[row][earlier] * column[earlier];
        column[row] = sum;
        inverse[row * CHUNK_TOKENS + lane] = narrow(sum);
    }
}
