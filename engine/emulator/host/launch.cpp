// Finds a kernel by name, checks its arguments' types, and runs its blocks one after another, in a shuffled order.

#include <map>
#include <string>
#include <type_traits>
#include <utility>

#include "hardware.h"

#include "all.cuh"
#include "faulty_kernels.h"

// The letters that `lib.rs` gives its arguments.
template <class T>
constexpr char letter() {
    using Element = std::remove_const_t<std::remove_pointer_t<T>>;
    if (!std::is_pointer_v<T>) return std::is_same_v<T, float> ? 'F' : std::is_same_v<T, int> ? 'I' : 'Z';
    return std::is_same_v<Element, bf16> ? 'h' : std::is_same_v<Element, float> ? 'f' : 'i';
}

template <class T>
T from_bits(uint64_t bits) {
    T value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

struct Kernel {
    std::string letters;
    std::vector<bool> is_read_only;
    std::function<void(const uint64_t*)> call;

    template <class... Parameters>
    Kernel(void (*function)(Parameters...)) : Kernel(function, std::index_sequence_for<Parameters...>()) {}

    template <class... Parameters, size_t... INDEX>
    Kernel(void (*function)(Parameters...), std::index_sequence<INDEX...>)
        : letters{letter<Parameters>()...},
          is_read_only{std::is_const_v<std::remove_pointer_t<Parameters>>...},
          call([=](const uint64_t* bits) { function(from_bits<Parameters>(bits[INDEX])...); }) {}

    // A null pointer, '0', has any type.
    bool takes(const std::string& given) const {
        const auto fits = [](char wanted, char got) { return wanted == got || (got == '0' && wanted >= 'a'); };
        return std::equal(letters.begin(), letters.end(), given.begin(), given.end(), fits);
    }
};

#define NAMED(kernel) {#kernel, Kernel(kernel)}
#define SIZED(kernel) NAMED(kernel##_64), NAMED(kernel##_128), NAMED(kernel##_256)

static const std::map<std::string, Kernel> KERNELS = {
    NAMED(dequantise_nf4),  NAMED(copy_chunks),     NAMED(matmul_nf4),      NAMED(add_bias),       NAMED(drop_out),
    NAMED(index_add_f32),   NAMED(index_add_bf16),  NAMED(look_up),         NAMED(norm_forward),   NAMED(norm_backward),
    NAMED(swiglu_forward),  NAMED(swiglu_backward), NAMED(rotary_angles),   SIZED(rotary_forward), SIZED(rotary_backward),
    NAMED(sum_squares),     NAMED(adamw),           NAMED(adamw_8bit),      NAMED(pick_log_probs), NAMED(sample),
    NAMED(cache_prompts),   SIZED(attend_packed),   SIZED(attend_cached),   SIZED(decode),         NAMED(merge_attention),
    NAMED(attention_delta), SIZED(query_gradient),  SIZED(key_gradient),    NAMED(add_partials),   NAMED(add_rows),
    NAMED(split_gates),     NAMED(join_gates),      NAMED(gate_forward),    NAMED(gate_backward),  NAMED(head_norm_means),
    NAMED(complete_projection),

    NAMED(delta_convolve),          NAMED(delta_solve),      NAMED(delta_scan_32),          NAMED(delta_scan_128),
    NAMED(delta_norm),              NAMED(delta_step),       NAMED(copy_state),             NAMED(sum_rows),
    NAMED(delta_norm_backward),     NAMED(delta_gradient),   NAMED(delta_scan_backward_32), NAMED(delta_scan_backward_128),
    NAMED(delta_convolve_backward), NAMED(delta_join_tails),
};

static const std::map<std::string, Kernel> FAULTY_KERNELS = {
    NAMED(copy_with_offset), NAMED(write_to_input), NAMED(read_shared), NAMED(count_in_turn),
};

// Null past the last.
extern "C" const char* kernel_name(size_t index) { return index < KERNELS.size() ? std::next(KERNELS.begin(), index)->first.c_str() : nullptr; }

// Returns null, or what went wrong. `bytes` has the size of what each argument points to.
extern "C" const char* emulate(const char* name, unsigned grid_x, unsigned grid_y, unsigned threads, const char* letters,
                               const uint64_t* arguments, const size_t* bytes) {
    const auto& kernels = KERNELS.count(name) ? KERNELS : FAULTY_KERNELS;
    const auto found = kernels.find(name);
    if (found == kernels.end()) return "there is no such kernel";
    const Kernel& kernel = found->second;
    if (!kernel.takes(letters)) return "the arguments have the wrong types";
    if (grid_x == 0 || grid_y == 0 || grid_y > 65535 || threads == 0 || threads > 1024 || threads % 32) return "the launch has a wrong size";
    catch_bad_accesses();
    GuardedArguments guarded(arguments, bytes, kernel.is_read_only);
    gridDim = {grid_x, grid_y};
    blockDim = {threads, 1};
    block.fault = nullptr;
    for (const unsigned index : shuffled(grid_x * grid_y)) {
        blockIdx = {index % grid_x, index / grid_x};
        block.run([&] { kernel.call(guarded.bits.data()); });
        if (block.fault) return block.fault;
    }
    return guarded.copy_back() ? nullptr : BAD_ACCESS;
}
