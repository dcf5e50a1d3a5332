// AdamW on flat f32 buffers.
#pragma once

#include "common.cuh"

// A sum for each block, which the host adds up in f64.
KERNEL(256) sum_squares(float* sums, const float* values, size_t count) {
    float sum = 0.0f;
    for (size_t i = grid_index(); i < count; i += size_t(gridDim.x) * blockDim.x) sum += values[i] * values[i];
    sum = across_block<Sum>(sum);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

KERNEL(256)
adamw(float* parameters, float* first_moment, float* second_moment, const float* gradient, size_t count, float gradient_scale,
      float first_rate, float second_rate, float decay, float step_size, float second_correction, float epsilon) {
    const size_t i = grid_index();
    if (i >= count) return;
    const float slope = gradient[i] * gradient_scale;
    const float first = first_moment[i] += (slope - first_moment[i]) * first_rate;
    const float second = second_moment[i] += (slope * slope - second_moment[i]) * second_rate;
    parameters[i] = parameters[i] * decay - first / (sqrtf(second) * second_correction + epsilon) * step_size;
}
