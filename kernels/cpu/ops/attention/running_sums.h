// Running sums of weighted rows along the attention's line. They exist for one piece at a time,
// which keeps them in the first cache, and gives long sums two levels so that they keep their
// digits.
#pragma once

#include "kernels/cpu/ops/attention/line.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention {

// Rows are reached in no order, so each loop asks for those of a later rank.
inline constexpr Index kRanksAhead = 32;

// Shallow sums run up from the keys and down from the queries, and steep ones the other way.
template <class T, Role From, Direction Way>
class RunningSums {
 public:
  // `rows` has one for each variable.
  RunningSums(const Line<T>& line, Index nodes, const Matrix<T>& rows)
      : line_(line),
        last_rank_(2 * nodes - 1),
        rows_(rows_of(rows)),
        sums_(Line<T>::kLongestPiece + 1, rows.stride()),
        carries_((2 * nodes + 2) * rows.stride(), kUnset) {}

  // Afterwards the pieces may be filled from the lowest up.
  void start() {
    std::memset(carry(Way == kUp ? 0 : line_.pieces - 1), 0, rows_.stride * sizeof(T));
    for (Index piece = line_.pieces - 1; Way == kDown && piece > 0; --piece) fill(piece);
  }

  [[gnu::noinline]] void fill(Index piece) {
    const auto [first, end] = line_.ranks(From, piece);
    first_ = first;
    const std::int32_t* node = line_.node;
    const T* weights = kIsShallow ? line_.shallow : line_.steep;
    const T decay = kIsShallow ? line_.decay(piece, Way) : 1;
    const Rows<const T> rows = rows_;
    const Index last_rank = last_rank_;
    for (Index c = 0; c < rows.stride; c += kBlock<T>) {
      with_block_vectors<T>(rows.stride - c, [&, first = first, end = end]<int Vectors>() {
        T* sums = sums_[Way == kUp ? 0 : end - first] + c;
        Vec<T> base[Vectors];
        Vec<T> run[Vectors] = {};
        unrolled<Vectors>([&](int v) {
          base[v] = load(carry(piece) + c + v * kLanes<T>);
          store(sums + v * kLanes<T>, base[v]);
        });
        for (Index i = 0; i < end - first; ++i) {
          const Index rank = Way == kUp ? first + i : end - 1 - i;
          const Index later =
              Way == kUp ? least(rank + kRanksAhead, last_rank) : most(rank - kRanksAhead, 0);
          prefetch(rows.from(node[later]).data + c, Vectors * kLanes<T>);
          const T* row = rows.from(node[rank]).data + c;
          const T weight = weights[rank];
          sums += Way * rows.stride;
          unrolled<Vectors>([&](int v) {
            run[v] += weight * load(row + v * kLanes<T>);
            store(sums + v * kLanes<T>, base[v] + run[v]);
          });
        }
        unrolled<Vectors>([&](int v) {
          store(carry(piece + Way) + c + v * kLanes<T>, (base[v] + run[v]) * decay);
        });
      });
    }
  }

  // For a rank of the other role, in the piece that was filled last.
  [[nodiscard]] const T* at(Index rank) const { return sums_[line_.next_other[rank] - first_]; }

 private:
  static constexpr bool kIsShallow = (From == kKey) == (Way == kUp);

  // The sum with which a piece starts.
  [[nodiscard]] T* carry(Index piece) const { return carries_ + (piece + 1) * rows_.stride; }

  const Line<T>& line_;
  Index last_rank_, first_ = 0;
  Rows<const T> rows_;
  Matrix<T> sums_;
  Scratch<T> carries_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention
