// A graph's gradient, which every task adds to. Each task has its own copy while those are small.
// Otherwise several share one: it is cut into as many bands of rows, and they move round the bands
// in step. So the order of the terms is fixed either way.
#pragma once

#include "kernels/cpu/core/rows.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

template <class T>
class SquareSum {
 public:
  // With no rows, nothing is kept.
  SquareSum(const ThreadPool& pool, Index tasks, Index rows, Index stride)
      : rows_(rows),
        stride_(stride),
        copies_(least(tasks,
                      most(1, pool.most_copied_bytes / most(1, rows * stride * Index{sizeof(T)})))),
        items_(copies_ * rows * stride, kUnset) {
    if (rows == 0) copies_ = tasks;
    Partition(pool, copies_ * rows, stride).run([&](Index, Index begin, Index end) {
      std::memset(items_ + begin * stride, 0, (end - begin) * stride * sizeof(T));
    });
  }

  // Null if nothing is kept.
  [[nodiscard]] Rows<T> of(Index task) const {
    return {rows_ > 0 ? items_ + task % copies_ * rows_ * stride_ : nullptr, stride_};
  }

  // For each item of `work`, calls `start(task, item)`, then `add(task, item, first, end)` for runs
  // that cover `units` rows or blocks of rows, then `finish(task, item)`.
  void fill(const Partition& work, Index units, const auto& start, const auto& add,
            const auto& finish) const {
    const Index bands = ceil_div(work.tasks(), copies_);
    const Index items_each = bands > 1 ? 1 : work.longest_run();
    for (Index done = 0; done < work.longest_run(); done += items_each) {
      for (Index turn = 0; turn < bands; ++turn) {
        work.run([&](Index task, Index begin, Index end) {
          const Index band = (task / copies_ + turn) % bands;
          for (Index item = begin + done; item < least(end, begin + done + items_each); ++item) {
            if (turn == 0) start(task, item);
            add(task, item, units * band / bands, units * (band + 1) / bands);
            if (turn == bands - 1) finish(task, item);
          }
        });
      }
    }
  }

  // The sum over the copies of `size` items, from the start of a row on.
  void total(Index row, Index size, T* target) const {
    sum_parts(items_ + row * stride_, copies_, rows_ * stride_, size, target);
  }

  void write_square(void* target) const {
    for (Index row = 0; row < rows_; ++row) total(row, rows_, as<T>(target) + row * rows_);
  }

 private:
  Index rows_, stride_, copies_;
  Scratch<T> items_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
