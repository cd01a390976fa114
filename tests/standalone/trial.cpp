#include "tests/standalone/trial.h"

#include <algorithm>
#include <limits>
#include <thread>

namespace torch_ginar::kernels {
namespace cpu::checked {
void dispatch(const Call& call, DataType type, const ThreadPool& pool);
}

namespace standalone {
namespace {

bool threads_were_used = false;

void run_on_threads(Index tasks, void (*task)(const void*, Index), const void* context) {
  threads_were_used = true;
  std::vector<std::jthread> threads;
  threads.reserve(tasks);
  for (Index index = 0; index < tasks; ++index) threads.emplace_back(task, context, index);
}

}  // namespace

const void* Trial::uniform(Index size, double low, double high) {
  return filled(size, [&] { return static_cast<float>(low + (high - low) * unit()); });
}

const void* Trial::sparse(Index size, double density) {
  return filled(size, [&] { return unit() < density ? unit() : 0; });
}

const void* Trial::mask(Index size) {
  auto* bytes = static_cast<std::uint8_t*>(allocate(size));
  std::generate_n(bytes, size, [&] { return unit() < 0.7; });
  return bytes;
}

const void* Trial::numbers_below(Index bound, Index size) {
  auto* numbers = static_cast<std::int32_t*>(allocate(size * 4));
  for (Index i = 0; i < size; ++i) numbers[i] = static_cast<std::int32_t>(random_() % bound);
  return numbers;
}

EdgeList Trial::edges(Index nodes) {
  const auto below = [&](Index bound) {
    return static_cast<std::int32_t>(unit() * static_cast<double>(bound));
  };
  std::vector<std::int32_t> starts{0};
  for (Index row = 0; row < nodes; ++row)
    starts.push_back(starts.back() + (row == 0 ? 1 : below(41)));
  const Index count = starts.back();
  auto* indices = static_cast<std::int32_t*>(allocate(4 * (nodes + 1 + 3 * count)));
  std::int32_t* sources = std::ranges::copy(starts, indices).out;
  std::generate_n(sources, count, [&] { return below(nodes); });
  std::generate_n(sources + 2 * count, count,
                  [number = starts.back()]() mutable { return --number; });
  return {.nodes = nodes, .count = count, .indices = indices};
}

void* Trial::output(Index size) {
  void* data = statistics(size);
  outputs_.push_back({data, size});
  return data;
}

void* Trial::statistics(Index size) {
  return filled(size, [] { return std::numeric_limits<double>::quiet_NaN(); });
}

void Trial::run(const Call& call) {
  threads_were_used = false;
  cpu::ThreadPool pool{.threads = threads_, .run = run_on_threads};
  if (type_ == DataType::kFloat64) pool.most_copied_bytes = 0;  // the threads share one gradient
  cpu::checked::dispatch(call, type_, pool);
  serial_calls_ += threads_were_used ? 0 : 1;
}

std::vector<std::vector<double>> Trial::outputs() const {
  std::vector<std::vector<double>> copies;
  for (const auto& [data, size] : outputs_) {
    if (type_ == DataType::kFloat64) {
      copies.emplace_back(static_cast<const double*>(data),
                          static_cast<const double*>(data) + size);
    } else {
      copies.emplace_back(static_cast<const float*>(data), static_cast<const float*>(data) + size);
    }
  }
  return copies;
}

void* Trial::allocate(Index bytes) {
  return buffers_.emplace_back(::operator new(bytes, std::align_val_t{64})).get();
}

void* Trial::filled(Index size, const std::function<double()>& value) {
  const auto of = [&]<class T>(T) -> void* {
    auto* items = static_cast<T*>(allocate(size * static_cast<Index>(sizeof(T))));
    std::generate_n(items, size, [&] { return static_cast<T>(value()); });
    return items;
  };
  return type_ == DataType::kFloat64 ? of(0.0) : of(0.0F);
}

}  // namespace standalone
}  // namespace torch_ginar::kernels
