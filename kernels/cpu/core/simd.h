// One SIMD layer for every instruction set, on the compiler's vector types. The build defines
// TORCH_GINAR_ISA (the namespace) and TORCH_GINAR_VECTOR_BYTES.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "kernels/calls.h"

#define TORCH_GINAR_INLINE [[gnu::always_inline]] inline

// The few operations for which compilers do not find the single instruction name it themselves.
#if defined(__AVX512F__) && TORCH_GINAR_VECTOR_BYTES == 64
#define TORCH_GINAR_AVX512
#elif defined(__AVX2__) && TORCH_GINAR_VECTOR_BYTES == 32
#define TORCH_GINAR_AVX2
#endif

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

inline constexpr int kVectorBytes = TORCH_GINAR_VECTOR_BYTES;

template <class T>
inline constexpr Index kLanes = kVectorBytes / sizeof(T);
template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <class T>
inline constexpr bool kIsFloat = std::is_same_v<T, float>;

template <class T, int Bytes>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef T type __attribute__((vector_size(Bytes)));
};
template <class T>
using Vec = typename VectorOf<T, kVectorBytes>::type;
template <class V>
using Element = std::remove_cvref_t<decltype(V{}[0])>;
template <class V>
inline constexpr int kWidth = sizeof(V) / sizeof(Element<V>);
template <class V, int Count>
inline constexpr bool kHoldsFloats = std::is_same_v<V, typename VectorOf<float, 4 * Count>::type>;
// GCC 12 warns about its own unmasked AVX-512 intrinsics; with this mask the code is the same.
inline constexpr std::uint16_t kEveryLane = 0xFFFF;
template <class T>
using Integer = std::conditional_t<kIsFloat<T>, std::int32_t, std::int64_t>;

template <class T>
constexpr Index padded(Index count) {
  return round_up(count, kLanes<T>);
}

constexpr Index least(Index a, Index b) { return a < b ? a : b; }
constexpr Index most(Index a, Index b) { return a > b ? a : b; }

template <class T>
TORCH_GINAR_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

// True in the first `count` lanes.
template <class T>
TORCH_GINAR_INLINE Vec<Integer<T>> first_lanes(Index count) {
  Vec<Integer<T>> lane{};
  for (int i = 0; i < kLanes<T>; ++i) lane[i] = i;
  return lane < static_cast<Integer<T>>(least(count, kLanes<T>));
}

template <class T>
TORCH_GINAR_INLINE Vec<T> load(const T* source) {
  Vec<T> value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

template <class T>
TORCH_GINAR_INLINE void store(T* target, Vec<T> value) {
  std::memcpy(target, &value, sizeof value);
}

template <class T>
TORCH_GINAR_INLINE void add_to(T* target, Vec<T> value) {
  store(target, load(target) + value);
}

// Copies fewer than 2 * Piece items in fixed-size moves, which beats a call to memcpy.
template <Index Piece, class T>
TORCH_GINAR_INLINE void copy_few(T* target, const T* source, Index count) {
  const Index done = count & Piece;
  if (done != 0) std::memcpy(target, source, Piece * sizeof(T));
  if constexpr (Piece > 1) copy_few<Piece / 2>(target + done, source + done, count);
}

// A bit for each four bytes of `count` items.
template <class T>
constexpr std::uint16_t first_words(Index count) {
  return (1U << (count * sizeof(T) / 4)) - 1;
}

// Reads at most `count` items; the other lanes are zero.
template <class T>
TORCH_GINAR_INLINE Vec<T> load(const T* source, Index count) {
  if (count >= kLanes<T>) return load(source);
#ifdef TORCH_GINAR_AVX512
  return (Vec<T>)_mm512_maskz_loadu_ps(first_words<T>(count), source);
#elif defined(TORCH_GINAR_AVX2)
  return (Vec<T>)_mm256_maskload_ps(reinterpret_cast<const float*>(source),
                                    (__m256i)first_lanes<T>(count));
#else
  T items[kLanes<T>] = {};
  copy_few<kLanes<T> / 2>(items, source, count);
  return load(items);
#endif
}

// Writes at most `count` items.
template <class T>
TORCH_GINAR_INLINE void store(T* target, Vec<T> value, Index count) {
  if (count >= kLanes<T>) {
    store(target, value);
    return;
  }
#ifdef TORCH_GINAR_AVX512
  _mm512_mask_storeu_ps(target, first_words<T>(count), (__m512)value);
#else
  T items[kLanes<T>];
  store(items, value);
  copy_few<kLanes<T> / 2>(target, items, count);
#endif
}

// Keeps the compiler from loading a value again for each instruction that uses it.
template <class V>
TORCH_GINAR_INLINE V in_register(V value) {
#if defined(__AVX512F__) || (defined(__x86_64__) && TORCH_GINAR_VECTOR_BYTES < 64)
  asm("" : "+v"(value));
#endif
  return value;
}

// An optional buffer reads as zeros.
template <class T>
TORCH_GINAR_INLINE Vec<T> load_or_zero(const T* buffer, Index offset, Index count) {
  return buffer != nullptr ? load(buffer + offset, count) : Vec<T>{};
}

// The items at up to `count` indices; the other lanes are `filler`.
template <class T>
TORCH_GINAR_INLINE Vec<T> load_at(const T* source, const std::int32_t* indices, Index count,
                                  T filler) {
  Vec<T> value = splat(filler);
  if (count >= kLanes<T>) {
    // Not the gather instruction, which microcode has made slower than this on many processors.
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) value[i] = source[indices[i]];
  } else {
    for (int i = 0; i < count; ++i) value[i] = source[indices[i]];
  }
  return value;
}

// Reads at most `count` mask bytes as numbers; the other lanes are zero.
template <class T>
TORCH_GINAR_INLINE Vec<T> load_flags(const std::uint8_t* source, Index count) {
  std::uint8_t bytes[16] = {};
  if (count >= kLanes<T>) {
    std::memcpy(bytes, source, kLanes<T>);
  } else {
    copy_few<kLanes<T> / 2>(bytes, source, count);
  }
  typename VectorOf<std::int32_t, kLanes<T> * 4>::type words{};
  for (int i = 0; i < kLanes<T>; ++i) words[i] = bytes[i];
  return __builtin_convertvector(words, Vec<T>);
}

// Both return `b` when either is NaN: pass the value whose NaN must survive second.
template <class V>
TORCH_GINAR_INLINE V max(V a, V b) {
#ifdef TORCH_GINAR_AVX512
  if constexpr (kHoldsFloats<V, 16>) return _mm512_maskz_max_ps(kEveryLane, a, b);
#endif
#ifdef __AVX2__
  if constexpr (kHoldsFloats<V, 8>) return _mm256_max_ps(a, b);
#endif
  return a > b ? a : b;
}

template <class V>
TORCH_GINAR_INLINE V min(V a, V b) {
#ifdef TORCH_GINAR_AVX512
  if constexpr (kHoldsFloats<V, 16>) return _mm512_maskz_min_ps(kEveryLane, a, b);
#endif
#ifdef __AVX2__
  if constexpr (kHoldsFloats<V, 8>) return _mm256_min_ps(a, b);
#endif
  return a < b ? a : b;
}

// Lane i of the result is lane Pick(i) of `a` followed by `b`.
template <auto Pick, class V>
TORCH_GINAR_INLINE V shuffle(V a, V b) {
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Pick(Lane)...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){Pick(Lane)...});
#endif
  }(std::make_integer_sequence<int, kWidth<V>>{});
}

template <int Distance>
constexpr int partner_lane(int lane) {
  return lane ^ Distance;
}

template <class V, int Distance = kWidth<V> / 2>
TORCH_GINAR_INLINE Element<V> fold_lanes(V value, auto combine) {
  if constexpr (Distance == 0) {
    return value[0];
  } else {
    const V other = shuffle<partner_lane<Distance>>(value, value);
    return fold_lanes<V, Distance / 2>(combine(value, other), combine);
  }
}

template <class V>
TORCH_GINAR_INLINE Element<V> sum_lanes(V value) {
  return fold_lanes(value, [](V a, V b) { return a + b; });
}

template <class V>
TORCH_GINAR_INLINE Element<V> max_lanes(V value) {
  return fold_lanes(value, [](V a, V b) { return max(a, b); });
}

// Bit i is set where lane i of a comparison's result is true.
template <class V>
TORCH_GINAR_INLINE unsigned lanes_set(V truth) {
#ifdef TORCH_GINAR_AVX512
  if constexpr (kWidth<V> == 16) return _mm512_movepi32_mask((__m512i)truth);
#elif defined(TORCH_GINAR_AVX2)
  if constexpr (kWidth<V> == 8) return _mm256_movemask_ps((__m256)truth);
#endif
  V bits{};
  for (int i = 0; i < kWidth<V>; ++i) bits[i] = 1 << i;
  return sum_lanes(truth & bits);
}

// Calls `body(i)` for i below Count, unrolled, so that arrays indexed by i live in registers.
template <int Count>
TORCH_GINAR_INLINE void unrolled(auto&& body) {
#pragma GCC unroll 16
  for (int i = 0; i < Count; ++i) body(i);
}

// Results too small for a normal number become zero while this lives: producing a denormal
// costs some processors a hundred cycles.
class FlushDenormals {
#ifdef __x86_64__
 public:
  FlushDenormals() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON); }
  ~FlushDenormals() { _mm_setcsr(saved_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
