// Scratch memory, and the division of work among threads.
#pragma once

#include <atomic>
#include <memory>
#include <new>

#include "kernels/cpu/core/simd.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/large_blocks.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

template <class T>
const T* as(const void* buffer) {
  return static_cast<const T*>(buffer);
}

template <class T>
T* as(void* buffer) {
  return static_cast<T*>(buffer);
}

template <class T>
void copy_if_wanted(const void* source, Index size, void* optional_target) {
  if (optional_target != nullptr) std::memcpy(optional_target, source, size * sizeof(T));
}

struct Unset {};
inline constexpr Unset kUnset;

// Zeroed, unless asked otherwise, and aligned to a cache line. Not std::vector: the linker would
// keep one copy of its code for all instruction sets, perhaps one that this processor cannot run.
template <class T>
class Scratch {
 public:
  Scratch(Index size, Unset /*contents*/) : Scratch(size * sizeof(T), kCacheLine) {}
  // Only these get huge pages: an unset array may be a reserve that is hardly touched.
  explicit Scratch(Index size)
      : Scratch(size * sizeof(T), size * sizeof(T) >= kHugePage / 2 ? kHugePage : kCacheLine) {
    clear();
  }
  ~Scratch() {
    if (unit_ == kHugePage) {
      give_back_block(data_, whole_bytes(), unit_);
    } else {
      ::operator delete(data_, std::align_val_t{unit_});
    }
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  void clear() { std::memset(static_cast<void*>(data_), 0, bytes_); }
  // NOLINTNEXTLINE(google-explicit-constructor): it stands in for an array.
  operator T*() const { return data_; }
  [[nodiscard]] T* data() const { return data_; }

 private:
  Scratch(std::size_t bytes, std::size_t unit) : bytes_(bytes), unit_(unit) {
    data_ =
        static_cast<T*>(unit == kHugePage ? take_block(whole_bytes(), unit)
                                          : ::operator new(whole_bytes(), std::align_val_t{unit}));
  }
  [[nodiscard]] std::size_t whole_bytes() const { return (bytes_ + unit_ - 1) / unit_ * unit_; }

  std::size_t bytes_, unit_;
  T* data_ = nullptr;
};

// A row length that spans an odd number of cache lines, so that a column spreads over all sets.
template <class T>
constexpr Index unaliased(Index count) {
  constexpr Index kLine = 64 / sizeof(T);
  return (ceil_div(count, kLine) | 1) * kLine;
}

// Scratch rows, each padded to whole vectors.
template <class T>
class Matrix {
 public:
  Matrix(Index rows, Index columns) : stride_(padded<T>(columns)), items_(rows * stride_) {}

  void clear() { items_.clear(); }
  T* operator[](Index row) const { return items_.data() + row * stride_; }
  [[nodiscard]] Index stride() const { return stride_; }

 private:
  Index stride_;
  Scratch<T> items_;
};

// Gives each task a fixed run of items, so that sums repeat bit for bit at one thread count.
class Partition {
 public:
  // `cost` is a rough count of scalar operations per item.
  Partition(const ThreadPool& pool, Index items, Index cost)
      : pool_(pool),
        items_(items),
        tasks_(most(1, least(pool.threads, items / ceil_div(kWorthAThread, most(cost, 1))))) {}

  [[nodiscard]] Index tasks() const { return tasks_; }
  [[nodiscard]] Index longest_run() const { return ceil_div(items_, tasks_); }

  // Calls `body(task, begin, end)` for each task.
  void run(const auto& body) const {
    const auto task = [&](Index index) {
      [[maybe_unused]] const FlushDenormals flush;
      body(index, start(index), start(index + 1));
    };
    if (tasks_ == 1) {
      task(0);
      return;
    }
    pool_.run(
        tasks_,
        [](const void* context, Index index) { (*static_cast<decltype(&task)>(context))(index); },
        &task);
  }

  // For items whose results do not depend on who computes them. Calls `body(task, for_each_item)`;
  // a task that has finished its own run helps with the others, since cores differ in speed.
  void balance(const auto& body) const {
    struct alignas(64) Cursor {
      Index taken;
    };
    const Scratch<Cursor> cursors(tasks_);
    run([&](Index task, Index, Index) {
      body(task, [&](const auto& visit) {
        for (Index turn = 0; turn < tasks_; ++turn) {
          const Index owner = (task + turn) % tasks_;
          const std::atomic_ref<Index> taken(cursors[owner].taken);
          for (Index item = 0; (item = start(owner) + taken++) < start(owner + 1);) visit(item);
        }
      });
    });
  }

 private:
  [[nodiscard]] Index start(Index task) const { return items_ * task / tasks_; }

  static constexpr Index kWorthAThread = 100'000;
  const ThreadPool& pool_;
  Index items_;
  Index tasks_;
};

// One worker for each task, built on its first use and kept from one Partition to the next.
template <class Worker>
class Workers {
 public:
  explicit Workers(const ThreadPool& pool)
      : count_(pool.threads), workers_(std::make_unique<std::unique_ptr<Worker>[]>(count_)) {}

  Worker& of(Index task, const auto&... arguments) const {
    if (!workers_[task]) workers_[task] = std::make_unique<Worker>(arguments...);
    return *workers_[task];
  }
  // One that has been built.
  Worker& operator[](Index task) const { return *workers_[task]; }
  void for_each(const auto& body) const {
    for (Index task = 0; task < count_; ++task) {
      if (workers_[task]) body(*workers_[task]);
    }
  }

 private:
  Index count_;
  std::unique_ptr<std::unique_ptr<Worker>[]> workers_;
};

// Into how many parts to cut each sample, of at most `limit`, to keep every thread busy.
inline Index parts_per_sample(const ThreadPool& pool, Index samples, Index limit) {
  return samples >= pool.threads ? 1 : least(limit, ceil_div(pool.threads, samples));
}

// target = the sum of `parts` arrays of `size` items that lie `stride` apart, in order.
template <class T>
void sum_parts(const T* source, Index parts, Index stride, Index size, T* target) {
  for (Index i = 0; i < size; i += kLanes<T>) {
    Vec<T> total{};
    for (Index part = 0; part < parts; ++part) total += load(source + part * stride + i, size - i);
    store(target + i, total, size - i);
  }
}

// An output that is the sum of several parts, each written whole by one thread.
template <class T>
class SummedOutput {
 public:
  SummedOutput(void* target, Index size, Index parts)
      : target_(as<T>(target)), size_(size), parts_(parts), copies_(parts > 1 ? parts * size : 0) {}

  [[nodiscard]] T* part(Index index) const {
    return parts_ > 1 ? copies_.data() + index * size_ : target_;
  }
  void finish() const {
    if (parts_ > 1) sum_parts(copies_.data(), parts_, size_, size_, target_);
  }

 private:
  T* target_;
  Index size_, parts_;
  Scratch<T> copies_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
