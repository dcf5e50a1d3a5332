// The threads of one block, as coroutines on the calling thread.
//
// A warp runs as far as it can before the next one starts, and the warps' order alternates between blocks. So a
// missing barrier gives a wrong result here, and not only now and then on a GPU.
#pragma once

#include <ucontext.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

struct Index {
    unsigned x, y;
};
inline thread_local Index threadIdx, blockIdx, blockDim, gridDim;

struct PendingCopy {
    void* to;
    const void* from;
};

// What a lane shows to its warp in a collective instruction.
union Offer {
    float number;
    const void* address;
    uint32_t words[6];
};

struct Thread {
    enum State { Ready, AtWarpBarrier, AtBlockBarrier, Done } state;
    ucontext_t context;
    std::unique_ptr<char[]> stack;
    std::vector<PendingCopy> copies;
    // Two in turn, so that a fast lane does not overwrite what a slow one has yet to read.
    Offer offers[2];
    int turn;
};

class Block {
  public:
    // The first rule of the hardware that a kernel broke.
    const char* fault = nullptr;

    Thread& current() { return threads[threadIdx.x]; }

    void wait(Thread::State state) {
        current().state = state;
        swapcontext(&current().context, &scheduler);
    }

    // Shows `offer` to the warp, and returns a function from a lane to its offer.
    auto exchange(Offer offer) {
        const int turn = current().turn ^= 1;
        current().offers[turn] = offer;
        wait(Thread::AtWarpBarrier);
        return [warp = &threads[threadIdx.x / 32 * 32], turn](int lane) -> const Offer& { return warp[lane].offers[turn]; };
    }

    void run(const std::function<void()>& kernel, bool backwards);

  private:
    static constexpr size_t STACK_BYTES = 64 << 10;
    std::vector<Thread> threads = std::vector<Thread>(1024);
    ucontext_t scheduler;
    const std::function<void()>* body;

    static void enter();
    void start(Thread& thread);
    bool run_warp(unsigned first);
};

inline thread_local Block block;

inline void Block::enter() {
    (*block.body)();
    block.wait(Thread::Done);
}

inline void Block::start(Thread& thread) {
    if (!thread.stack) thread.stack.reset(new char[STACK_BYTES]);
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack.get(), 0, STACK_BYTES};
    makecontext(&thread.context, enter, 0);
    thread.state = Thread::Ready;
    thread.turn = 0;
    thread.copies.clear();
}

// Returns whether the warp stopped at a barrier of the block, and has more to do.
inline bool Block::run_warp(unsigned first) {
    for (;;) {
        int counts[4] = {};
        for (threadIdx.x = first; threadIdx.x < first + 32; threadIdx.x++) {
            if (current().state != Thread::Done) swapcontext(&scheduler, &current().context);
            counts[current().state]++;
        }
        if (counts[Thread::AtWarpBarrier] == 0) return counts[Thread::AtBlockBarrier] > 0;
        if (counts[Thread::AtWarpBarrier] < 32) return fault = "only part of a warp reached a warp-wide instruction", false;
    }
}

inline void Block::run(const std::function<void()>& kernel, bool backwards) {
    body = &kernel;
    for (unsigned index = 0; index < blockDim.x; index++) start(threads[index]);
    for (bool waiting = true; waiting && !fault;) {
        waiting = false;
        for (unsigned first = 0; first < blockDim.x; first += 32) waiting |= run_warp(backwards ? blockDim.x - 32 - first : first);
    }
}
