// Stands in for the kernels' `hardware.cuh`, with the fragment layouts of the PTX manual.
#pragma once

#include <cmath>
#include <cstring>

#include "threads.h"

#define DEVICE inline
#define KERNEL(...) static void
#define SHARED alignas(16) static thread_local
#define UNROLL

inline void __syncthreads() { block.wait(Thread::AtBlockBarrier); }
inline void __syncwarp() { block.wait(Thread::AtWarpBarrier); }

inline float __uint_as_float(uint32_t bits) {
    float value;
    std::memcpy(&value, &bits, 4);
    return value;
}

inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1.0f / std::sqrt(x); }
inline float fast_exp2(float x) { return std::exp2(x); }

inline uint32_t round_pair(float first, float second) {
    const auto to_nearest_even = [](float value) -> uint32_t {
        uint32_t bits;
        std::memcpy(&bits, &value, 4);
        return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return to_nearest_even(first) | to_nearest_even(second) << 16;
}

inline float shuffle_xor(float value, int mask) {
    Offer offer;
    offer.number = value;
    const auto of = block.exchange(offer);
    return of(threadIdx.x % 32 ^ mask).number;
}

inline void check_alignment(const void* address) {
    if (uintptr_t(address) % 16) block.fault = "an access of 16 bytes is not aligned";
}

// Until it is awaited, the destination holds NaNs.
inline void start_copy(void* to, const void* from) {
    check_alignment(to);
    check_alignment(from);
    std::memset(to, 0xff, 16);
    block.current().copies.push_back({to, from});
}

inline void finish_copies() {
    for (const PendingCopy& copy : block.current().copies) std::memcpy(copy.to, copy.from, 16);
    block.current().copies.clear();
}

template <bool TRANSPOSED>
void load_matrices(uint32_t (&to)[4], const void* row) {
    check_alignment(row);
    Offer offer;
    offer.address = row;
    const auto of = block.exchange(offer);
    const int group = threadIdx.x % 32 / 4, pair = 2 * (threadIdx.x % 4);
    for (int matrix = 0; matrix < 4; matrix++) {
        const auto at = [&](int i, int j) -> uint32_t { return static_cast<const uint16_t*>(of(8 * matrix + i).address)[j]; };
        to[matrix] = TRANSPOSED ? at(pair, group) | at(pair + 1, group) << 16 : at(group, pair) | at(group, pair + 1) << 16;
    }
}

inline void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    Offer offer;
    const uint32_t words[6] = {a[0], a[1], a[2], a[3], b0, b1};
    std::memcpy(offer.words, words, sizeof words);
    const auto of = block.exchange(offer);
    for (int i = 0; i < 4; i++) {
        const int row = threadIdx.x % 32 / 4 + 8 * (i / 2), column = 2 * (threadIdx.x % 4) + i % 2;
        // Each word holds depths 2k and 2k + 1.
        for (int k = 0; k < 8; k++) {
            const uint32_t left = of(row % 8 * 4 + k % 4).words[row / 8 + 2 * (k / 4)];
            const uint32_t right = of(column * 4 + k % 4).words[4 + k / 4];
            sums[i] += __uint_as_float(left << 16) * __uint_as_float(right << 16) +
                       __uint_as_float(left & 0xffff0000) * __uint_as_float(right & 0xffff0000);
        }
    }
}
