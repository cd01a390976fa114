// A stable radix sort of floating numbers. A comparison sort mispredicts every other branch, and
// takes several times as long.
#pragma once

#include "kernels/cpu/core/workspace.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

template <class T>
class Sorter {
 public:
  explicit Sorter(Index capacity) : items_(capacity, kUnset), spare_(capacity, kUnset) {}

  // The two zeros are equal, and NaN goes to either end.
  TORCH_GINAR_INLINE void set(Index place, T value, std::int32_t label) const {
    const auto bits = __builtin_bit_cast(Integer<T>, value + 0);
    constexpr Bits kSign = Bits{1} << (8 * kDigits - 1);
    items_[place] = {static_cast<Bits>(bits) ^ (bits < 0 ? ~Bits{0} : kSign), label};
  }

  // Writes the labels of the first `count` places, from the smallest value up.
  void sort(Index count, std::int32_t* labels) const {
    std::uint32_t starts[kDigits][256] = {};
    Item* from = items_;
    Item* to = spare_;
    for (Index i = 0; i < count; ++i) {
      const Bits bits = from[i].bits;
      unrolled<kDigits>([&](int digit) { ++starts[digit][byte(bits, digit)]; });
    }
    std::uint32_t totals[kDigits] = {};
    for (int value = 0; value < 256; ++value) {
      unrolled<kDigits>([&](int digit) {
        const std::uint32_t before = totals[digit];
        totals[digit] += std::exchange(starts[digit][value], before);
      });
    }
    for (int digit = 0; digit < kDigits; ++digit, std::swap(from, to)) {
      for (Index i = 0; i < count; ++i) {
        const Item item = from[i];
        to[starts[digit][byte(item.bits, digit)]++] = item;
      }
    }
    for (Index i = 0; i < count; ++i) labels[i] = from[i].label;
  }

 private:
  using Bits = std::make_unsigned_t<Integer<T>>;
  static constexpr int kDigits = sizeof(T);

  struct Item {
    Bits bits;  // in the order of the values
    std::int32_t label;
  };

  TORCH_GINAR_INLINE static std::uint8_t byte(Bits bits, int digit) {
    return static_cast<std::uint8_t>(bits >> (8U * digit));
  }

  Scratch<Item> items_, spare_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
