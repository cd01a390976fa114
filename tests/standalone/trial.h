// One run of a kernel without torch: its buffers, each of its exact size so that a sanitizer sees
// the first byte past it, and its threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "kernels/cpu/cpu.h"

namespace torch_ginar::kernels::standalone {

class Trial {
 public:
  Trial(DataType type, Index threads) : type_(type), threads_(threads) {}

  // Inputs are the same for every type and on every machine.
  const void* uniform(Index size, double low = -1, double high = 1);
  // Weights of which about `density` are not zero.
  const void* sparse(Index size, double density);
  const void* mask(Index size);
  const void* numbers_below(Index bound, Index size);  // int32
  // Each variable gets from none to 40. The outgoing order, which no CPU kernel reads, is left out.
  EdgeList edges(Index nodes);
  // It starts as NaN, so that an entry which the kernel forgets shows.
  void* output(Index size);
  // An output that only a backward kernel reads, and whose padding may stay unset.
  void* statistics(Index size);

  void run(const Call& call);

  [[nodiscard]] std::vector<std::vector<double>> outputs() const;
  // Of the calls so far, how many ran on one thread only.
  [[nodiscard]] int serial_calls() const { return serial_calls_; }

 private:
  struct Free {
    void operator()(void* memory) const { ::operator delete(memory, std::align_val_t{64}); }
  };
  struct Output {
    const void* data;
    Index size;
  };

  void* allocate(Index bytes);
  void* filled(Index size, const std::function<double()>& value);
  double unit() { return static_cast<double>(random_() >> 8U) * 0x1p-24; }

  DataType type_;
  Index threads_;
  // NOLINTNEXTLINE(bugprone-random-generator-seed): every build must draw the same inputs.
  std::mt19937 random_{1};
  std::vector<std::unique_ptr<void, Free>> buffers_;
  std::vector<Output> outputs_;
  int serial_calls_ = 0;
};

struct Case {
  std::string name;
  std::function<void(Trial&)> run;
  // Every one of its calls is large enough to be split, and fails the check if it is not.
  bool must_use_threads = false;
};

std::vector<Case> all_cases();
void add_cases_over_edges(std::vector<Case>& cases, bool optional);

}  // namespace torch_ginar::kernels::standalone
