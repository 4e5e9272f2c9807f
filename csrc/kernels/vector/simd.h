// Vector types of the level's width, with the loads, stores and folds that operators lack.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#if defined(__AVX2__)
// GCC 12 warns about the deliberately undefined vectors in its own AVX-512 header.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define BACKLIT_INLINE inline __attribute__((always_inline))

namespace backlit::BACKLIT_LEVEL {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64;
#define BACKLIT_X86(name) _mm512_##name
#elif defined(__AVX2__)
constexpr int vector_bytes = 32;
#define BACKLIT_X86(name) _mm256_##name
#else
constexpr int vector_bytes = 16;
#if defined(__SSE2__)
#define BACKLIT_X86(name) _mm_##name
#endif
#endif

#if defined(__FMA__) || defined(__aarch64__)
constexpr bool has_fma = true;
#else
constexpr bool has_fma = false;
#endif

template <class T, int Count>
struct VectorOf {
  typedef T type __attribute__((vector_size(Count * sizeof(T))));
};

// `Count` elements of type T, whatever the level's width.
template <class T, int Count>
using Packed = typename VectorOf<T, Count>::type;

template <class T>
constexpr int lanes = vector_bytes / sizeof(T);
template <class T>
using Vec = Packed<T, lanes<T>>;
// All bits are set in the lanes where a comparison holds.
template <class T>
using Mask = decltype(Vec<T>{} < Vec<T>{});

template <class V>
using Element = std::remove_cvref_t<decltype(V{}[0])>;
template <class V>
concept RealVec = std::is_same_v<V, Vec<float>> || std::is_same_v<V, Vec<double>>;

template <class T>
BACKLIT_INLINE Vec<T> splat(T x) {
  return x - Vec<T>{};  // adding zeros would lose the sign of -0.0
}

// 0, 1, 2, ... in integers as wide as T.
template <class T>
BACKLIT_INLINE Mask<T> lane_numbers() {
  Mask<T> numbers = {};
  for (int i = 0; i < lanes<T>; ++i) numbers[i] = i;
  return numbers;
}

// True in the first n lanes.
template <class T>
BACKLIT_INLINE Mask<T> first_lanes(int64_t n) {
  return lane_numbers<T>() < static_cast<Element<Mask<T>>>(n);
}

// `mask` must be all ones or all zeros in each lane, as comparisons give.
template <class M, class V>
BACKLIT_INLINE V where(M mask, V a, V b) {
  if constexpr (vector_bytes == 32) {
    return mask < 0 ? a : b;  // a single blend, which reads the sign bit
  } else if constexpr (vector_bytes == 64) {
    return mask ? a : b;
  } else {
    return (V)((mask & (M)a) | (~mask & (M)b));  // SSE2 cannot compare 64-bit integers
  }
}

template <class T>
BACKLIT_INLINE Vec<T> load(const T* from) {
  Vec<T> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class T>
BACKLIT_INLINE void store(T* to, Vec<T> v) {
  // Unlike memcpy, a typed store tells the compiler that it changes only values of type T.
  typedef T Unaligned __attribute__((vector_size(vector_bytes), aligned(alignof(T))));
  *reinterpret_cast<Unaligned*>(to) = v;
}

// Reads n < lanes elements. The other lanes are zero.
template <class T>
BACKLIT_INLINE Vec<T> load_partial(const T* from, int64_t n) {
  // A plain load can take its value from a store still in flight; a masked one must wait.
  if (n == 1) return Vec<T>{from[0]};
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return (Vec<T>)_mm512_maskz_loadu_ps((1u << n) - 1, from);
  if constexpr (sizeof(T) == 8) return (Vec<T>)_mm512_maskz_loadu_pd((1u << n) - 1, from);
#elif defined(__AVX2__)
  return (Vec<T>)_mm256_maskload_ps(reinterpret_cast<const float*>(from),
                                    (__m256i)first_lanes<float>(n * (sizeof(T) / 4)));
#else
  if constexpr (lanes<T> == 4) {
    if (n > 1) return Vec<T>{from[0], from[1], n > 2 ? from[2] : T{}};
  }
  return Vec<T>{};
#endif
}

// The two halves of a vector. Compilers turn these copies into register moves.
template <class V>
struct Halves {
  Packed<Element<V>, sizeof(V) / sizeof(Element<V>) / 2> low, high;
  BACKLIT_INLINE explicit Halves(V v) {
    std::memcpy(&low, &v, sizeof low);
    std::memcpy(&high, reinterpret_cast<const char*>(&v) + sizeof low, sizeof high);
  }
};

// Stores in pieces of falling size, since a masked store is slow on AMD processors.
template <class T, class V>
BACKLIT_INLINE void store_pieces(T* to, V v, int64_t n) {
  constexpr int half = sizeof(V) / sizeof(T) / 2;
  if constexpr (half == 1) {
    if (n & 1) to[0] = v[0];
  } else {
    Halves<V> halves(v);
    auto rest = halves.low;
    if (n & half) {
      std::memcpy(to, &rest, sizeof rest);
      to += half;
      rest = halves.high;
    }
    store_pieces(to, rest, n);
  }
}

// Writes the first n < lanes elements.
template <class T>
BACKLIT_INLINE void store_partial(T* to, Vec<T> v, int64_t n) {
  if (n == 1) {
    to[0] = v[0];
  } else {
    store_pieces(to, v, n);
  }
}

// For loops whose last step may be short: `left` counts all the elements that remain.
template <class T>
BACKLIT_INLINE Vec<T> load_up_to(const T* from, int64_t left) {
  return left >= lanes<T> ? load(from) : load_partial(from, left);
}

template <class T>
BACKLIT_INLINE void store_up_to(T* to, Vec<T> v, int64_t left) {
  left >= lanes<T> ? store(to, v) : store_partial(to, v, left);
}

// Reads n <= lanes booleans. The other lanes are false.
template <class T>
BACKLIT_INLINE Mask<T> load_mask(const bool* from, int64_t n) {
  typedef uint64_t Word;
  Word words[2] = {};
  if (n == lanes<T>) {
    std::memcpy(words, from, lanes<T>);
  } else {
    for (int64_t i = 0; i < n; ++i) words[lanes<T> > 8 && i >= 8] |= Word{from[i]} << (i % 8 * 8);
  }
#if defined(__AVX2__)
  const __m128i bytes = _mm_set_epi64x(words[1], words[0]);
  if constexpr (sizeof(T) == 4) return (Mask<T>)BACKLIT_X86(cvtepu8_epi32)(bytes) > 0;
  if constexpr (sizeof(T) == 8) return (Mask<T>)BACKLIT_X86(cvtepu8_epi64)(bytes) > 0;
#else
  using Bits = Packed<uint32_t, 4>;
  const Bits bytes =
      sizeof(T) == 4 ? Bits{0xff, 0xff00, 0xff0000, 0xff000000} : Bits{0xff, 0xff, 0xff00, 0xff00};
  return (Mask<T>)((static_cast<uint32_t>(words[0]) & bytes) != 0);
#endif
}

// One bit for each lane of a mask, the first lane lowest.
template <class M>
BACKLIT_INLINE unsigned mask_bits(M mask) {
  constexpr bool narrow = sizeof(mask[0]) == 4;
#if defined(__AVX512F__)
  const __m512i bits = (__m512i)mask;
  return narrow ? _mm512_test_epi32_mask(bits, bits) : _mm512_test_epi64_mask(bits, bits);
#elif defined(BACKLIT_X86)
  return narrow ? BACKLIT_X86(movemask_ps)((Vec<float>)mask)
                : BACKLIT_X86(movemask_pd)((Vec<double>)mask);
#else
  unsigned bits = 0;
  for (int i = 0; i < (narrow ? 4 : 2); ++i) bits |= mask[i] & (1 << i);
  return bits;
#endif
}

template <class M>
BACKLIT_INLINE bool any(M mask) {
  return mask_bits(mask) != 0;
}

// Writes the first n <= lanes lanes as booleans.
template <class T>
BACKLIT_INLINE void store_mask(bool* to, Mask<T> mask, int64_t n) {
  const unsigned bits = mask_bits(mask);
  if (n == lanes<T>) {
    for (int i = 0; i < lanes<T>; i += 4) {
      // The product moves each of four bits to the bottom of its own byte.
      const uint32_t bytes = (bits >> i & 15) * 0x204081 & 0x01010101;
      std::memcpy(to + i, &bytes, lanes<T> < 4 ? lanes<T> : 4);
    }
  } else {
    for (int64_t i = 0; i < n; ++i) to[i] = bits >> i & 1;
  }
}

// a * b + c, rounded once where the level `has_fma`.
BACKLIT_INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) {
#if defined(__FMA__)
  return BACKLIT_X86(fmadd_ps)(a, b, c);
#elif defined(__aarch64__)
  return (Vec<float>)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
#else
  return a * b + c;
#endif
}

BACKLIT_INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
#if defined(__FMA__)
  return BACKLIT_X86(fmadd_pd)(a, b, c);
#elif defined(__aarch64__)
  return (Vec<double>)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b);
#else
  return a * b + c;
#endif
}

// Folds the lanes in a tree. `combine` takes two scalars, or two vectors of any width.
template <class V, class Combine>
BACKLIT_INLINE Element<V> fold_lanes(V v, Combine combine) {
  if constexpr (sizeof(V) == 2 * sizeof(Element<V>)) {
    return combine(v[0], v[1]);
  } else {
    Halves<V> halves(v);
    return fold_lanes(combine(halves.low, halves.high), combine);
  }
}

template <class V>
BACKLIT_INLINE Element<V> horizontal_sum(V v) {
  return fold_lanes(v, [](auto a, auto b) { return a + b; });
}

// A NaN in any lane is the result, here and in horizontal_min.
template <class V>
BACKLIT_INLINE Element<V> horizontal_max(V v) {
  if (any(v != v)) [[unlikely]]
    return horizontal_sum(v);
  return fold_lanes(v, [](auto a, auto b) { return a > b ? a : b; });
}

template <class V>
BACKLIT_INLINE Element<V> horizontal_min(V v) {
  if (any(v != v)) [[unlikely]]
    return horizontal_sum(v);
  return fold_lanes(v, [](auto a, auto b) { return a < b ? a : b; });
}

}  // namespace backlit::BACKLIT_LEVEL
