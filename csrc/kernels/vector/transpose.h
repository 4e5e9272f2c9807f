// Transposes a square of vectors in registers.
#pragma once

#include <utility>

#include "kernels/vector/simd.h"

namespace backlit::BACKLIT_LEVEL {

// Within each run of `Run` lanes, interleaves the first (or second) halves of a and b in pieces
// of `Piece` lanes.
template <int Run, int Piece, int Half, class V, size_t... I>
BACKLIT_INLINE V interleave(V a, V b, std::index_sequence<I...>) {
  return __builtin_shufflevector(a, b,
                                 (I / Run * Run + Half * Run / 2 + I % Run / (2 * Piece) * Piece +
                                  I % Piece + I / Piece % 2 * sizeof...(I))...);
}

// Interleaves each pair of rows that lie `Distance` apart.
template <class T, int Run, int Piece, int Distance>
BACKLIT_INLINE void interleave_rows(Vec<T> (&rows)[lanes<T>]) {
  constexpr auto each_lane = std::make_index_sequence<lanes<T>>();
#pragma GCC unroll 16
  for (int i = 0; i < lanes<T>; ++i) {
    if (i & Distance) continue;
    const Vec<T> a = rows[i], b = rows[i + Distance];
    rows[i] = interleave<Run, Piece, 0>(a, b, each_lane);
    rows[i + Distance] = interleave<Run, Piece, 1>(a, b, each_lane);
  }
}

// Shuffles inside 128 bits are the cheap ones, so those squares go first and then move whole.
template <class T>
BACKLIT_INLINE void transpose(Vec<T> (&rows)[lanes<T>]) {
  constexpr int side = 16 / sizeof(T);
  if constexpr (side == 4) interleave_rows<T, side, 1, 2>(rows);
  interleave_rows<T, side, 1, 1>(rows);
  if constexpr (lanes<T> > side) interleave_rows<T, 2 * side, side, side>(rows);
  if constexpr (lanes<T> > 2 * side) interleave_rows<T, 4 * side, 2 * side, 2 * side>(rows);
}

}  // namespace backlit::BACKLIT_LEVEL
