// Runs a CUDA grid on one CPU thread. It checks arithmetic, indexing and barriers, and says
// nothing about streams or speed.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "schedule.h"
#include "tensor_core.h"

namespace emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;
constexpr size_t kStackBytes = size_t{64} * 1024;

enum class State : std::uint8_t { kReady, kAtShuffle, kAtProduct, kAtBarrier, kDone };

// A fiber starts through ucontext. After that it switches by the compiler's own setjmp, which
// saves no signal mask and calls no library.
using Place = std::array<void*, 5>;

struct Fiber {
  Place place{};
  bool has_started = false;
  std::vector<char> stack = std::vector<char>(kStackBytes);
  State state = State::kReady;
  double offered = 0;
  double received = 0;
  unsigned partner = 0;
  Fragments* fragments = nullptr;
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it allocates nothing yet
struct Machine {
  std::mutex lock;
  Place scheduler{};
  std::vector<Fiber> fibers;
  std::span<const unsigned> waiting;  // the threads that have yet to take their turn
  const std::function<void()>* kernel = nullptr;
  cudaError_t status = cudaSuccess;
  std::mt19937 random{0};  // NOLINT(bugprone-random-generator-seed): runs must repeat
} machine;

void run_threads();

[[noreturn]] void start(Fiber& fiber) {
  fiber.has_started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack.data();
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, run_threads, 0);
  setcontext(&context);
  std::abort();
}

// On to the next thread that is ready, or after the last one back to the scheduler.
[[noreturn, gnu::noinline]] void pass_turn() {
  while (!machine.waiting.empty()) {
    threadIdx.x = machine.waiting.front();
    machine.waiting = machine.waiting.subspan(1);
    Fiber& fiber = machine.fibers[threadIdx.x];
    if (fiber.state != State::kReady) continue;
    if (!fiber.has_started) start(fiber);
    __builtin_longjmp(fiber.place.data(), 1);
  }
  __builtin_longjmp(machine.scheduler.data(), 1);
}

[[gnu::noinline]] void pause_at(Place& place) {
  if (__builtin_setjmp(place.data()) == 0) pass_turn();
}

void pause_in(State state) {
  Fiber& fiber = machine.fibers[threadIdx.x];
  fiber.state = state;
  pause_at(fiber.place);
}

// A fiber is the same thread of one block after another.
void run_threads() {
  while (true) {
    (*machine.kernel)();
    pause_in(State::kDone);
  }
}

std::vector<unsigned> turns(unsigned count, const Schedule& schedule) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0U);
  if (schedule.order == Schedule::kReverse) std::ranges::reverse(order);
  if (schedule.order == Schedule::kShuffled) std::ranges::shuffle(order, machine.random);
  return order;
}

bool all_in(std::span<Fiber> fibers, State state) {
  return std::ranges::all_of(fibers, [&](const Fiber& fiber) { return fiber.state == state; });
}

// Wakes the warps that are all at a shuffle or a product, or else a block that is all at a barrier.
bool wake(std::span<Fiber> fibers, Observer* observer) {
  bool woken = false;
  for (size_t first = 0; first < fibers.size(); first += kWarp) {
    const std::span<Fiber> warp = fibers.subspan(first, kWarp);
    if (all_in(warp, State::kAtShuffle)) {
      for (Fiber& fiber : warp) fiber.received = warp[fiber.partner].offered;
    } else if (all_in(warp, State::kAtProduct)) {
      std::array<Fragments*, kWarp> fragments{};
      std::ranges::transform(warp, fragments.begin(), &Fiber::fragments);
      multiply(fragments);
      if (observer != nullptr) observer->warp_multiplied();
    } else {
      continue;
    }
    for (Fiber& fiber : warp) fiber.state = State::kReady;
    woken = true;
  }
  if (!all_in(fibers, State::kAtBarrier)) return woken;
  for (Fiber& fiber : fibers) fiber.state = State::kReady;
  return true;
}

void run_block(unsigned index, const Schedule& schedule) {
  blockIdx.x = index;
  std::vector<Fiber>& fibers = machine.fibers;
  for (Fiber& fiber : fibers) {
    fiber.has_started &= fiber.state == State::kDone;  // one that got stuck starts afresh
    fiber.state = State::kReady;
  }
  for (bool runnable = true; runnable; runnable = wake(fibers, schedule.observer)) {
    const std::vector<unsigned> order = turns(fibers.size(), schedule);
    machine.waiting = order;
    pause_at(machine.scheduler);
    if (schedule.observer != nullptr) schedule.observer->threads_met();
  }
  if (!all_in(fibers, State::kDone)) fail(cudaErrorLaunchFailure);
}

}  // namespace

cudaError_t run_grid(dim3 grid, dim3 block, cudaStream_t stream,
                     const std::function<void()>& kernel) {
  if (grid.x == 0 || block.x == 0 || block.x > kMostThreads || block.x % kWarp != 0) {
    return cudaErrorInvalidConfiguration;
  }
  const std::scoped_lock lock(machine.lock);
  machine.fibers.resize(block.x);
  gridDim = grid;
  machine.kernel = &kernel;
  machine.status = cudaSuccess;
  if (stream->observer == nullptr) {
    for (const unsigned index : turns(grid.x, *stream)) run_block(index, *stream);
  } else {
    while (const auto index = stream->observer->next_block(grid.x)) run_block(*index, *stream);
  }
  return machine.status;
}

void wait_for_block() { pause_in(State::kAtBarrier); }

double value_of_lane(double mine, unsigned lane) {
  Fiber& fiber = machine.fibers[threadIdx.x];
  fiber.offered = mine;
  fiber.partner = lane % kWarp;
  pause_in(State::kAtShuffle);
  return fiber.received;
}

void multiply_in_warp(Fragments& mine) {
  machine.fibers[threadIdx.x].fragments = &mine;
  pause_in(State::kAtProduct);
}

void fail(cudaError_t status) { machine.status = status; }

}  // namespace emulator

const char* cudaGetErrorString(cudaError_t status) {
  switch (status) {
    case cudaErrorMisalignedAddress:
      return "a vector access was misaligned";
    case cudaErrorLaunchFailure:
      return "only some threads reached a barrier, a shuffle or a tensor core's product";
    default:
      return "invalid launch";
  }
}
