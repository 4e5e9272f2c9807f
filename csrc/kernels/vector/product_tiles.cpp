// The micro-kernel of every matrix product, and the copies that feed it.
#include "kernels/vector/product_tiles.h"

#include <cstring>

#include "kernels/vector/transpose.h"

namespace backlit::BACKLIT_LEVEL {
namespace {

// How a tile finds the left operand's element (i, j): at start(i)[offset(j)].
template <class T>
const T* row_start(const Matrix<const T>& a, int64_t i) {
  return a.data + i * a.row_stride;
}
template <class T>
int64_t column_offset(const Matrix<const T>& a, int64_t j) {
  return j * a.column_stride;
}
template <class T>
const T* row_start(const Gathered<T>& a, int64_t i) {
  return a.data + a.rows[i];
}
template <class T>
int64_t column_offset(const Gathered<T>& a, int64_t j) {
  return a.columns[j];
}

// Rows from `row` on, and `width` columns from `column` on, which fill `Vectors` vectors.
template <class T, int Rows, int Vectors, class Left>
[[gnu::noinline]] void tile(int64_t row, int64_t column, int64_t width, int64_t k, const Left& a,
                            const T* b, int64_t b_stride, const Destination<T>& to) {
  const T* left[Rows];
  Vec<T> sums[Rows][Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    left[i] = row_start(a, row + i);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) sums[i][v] = Vec<T>{};
    // Short sums would otherwise wait for the lines that they are stored to.
    for (int v = 0; v < Vectors * lanes<T>; v += line_length<T>) {
      __builtin_prefetch(to.out + (row + i) * to.out_stride + column + v);
    }
  }
#pragma GCC unroll 2
  for (int64_t j = 0; j < k; ++j, b += b_stride) {
    const int64_t offset = column_offset(a, j);
    Vec<T> right[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) right[v] = load(b + v * lanes<T>);
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Vec<T> factor = splat(left[i][offset]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[i][v] = fma(factor, right[v], sums[i][v]);
    }
  }

  const int64_t out_stride = to.out_stride, addend_stride = to.addend_stride;
  T* out = to.out + row * out_stride + column;
  const T* addend = to.addend ? to.addend + row * addend_stride + column : nullptr;
  const Vec<T> alpha = splat(to.alpha), beta = splat(to.beta);
  const int last = width - (Vectors - 1) * lanes<T>;
  auto finish = [&](auto read, auto write) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        Vec<T> value = alpha * sums[i][v];
        if (addend) value = fma(beta, read(addend + i * addend_stride + v * lanes<T>, v), value);
        write(out + i * out_stride + v * lanes<T>, value, v);
      }
    }
  };
  if (last == lanes<T>) {
    finish([](const T* p, int) { return load(p); }, [](T* p, Vec<T> x, int) { store(p, x); });
  } else {
    finish(
        [=](const T* p, int v) { return v + 1 < Vectors ? load(p) : load_partial(p, last); },
        [=](T* p, Vec<T> x, int v) { v + 1 < Vectors ? store(p, x) : store_partial(p, x, last); });
  }
}

template <class T, class Left, int... I>
constexpr auto tile_of_size(int rows, int vectors, std::integer_sequence<int, I...>) {
  using Tile = decltype(&tile<T, 1, 1, Left>);
  constexpr Tile tiles[] = {&tile<T, I / tile_vectors + 1, I % tile_vectors + 1, Left>...};
  return tiles[(rows - 1) * tile_vectors + vectors - 1];
}

// Asks for one cache line of each row of the strip that starts at `row`.
template <class T>
void prefetch_strip(const Matrix<const T>& a, int64_t row, int64_t j) {
  if (a.column_stride != 1) return;
  for (int i = 0; i < tile_rows; ++i) __builtin_prefetch(&a(row + i, j), 0, 2);
}
template <class T>
void prefetch_strip(const Gathered<T>&, int64_t, int64_t) {}

// A strip of a's rows stays in the first-level cache while b streams past it.
template <class T, class Left>
void multiply_strips(int64_t m, int64_t n, int64_t k, const Left& a, Panels<T> b,
                     const Destination<T>& to) {
  constexpr auto sizes = std::make_integer_sequence<int, tile_rows * tile_vectors>();
  const int64_t rest = n % tile_columns<T>, whole = n - rest;
  for (int64_t row = 0, rows; row < m; row += rows) {
    // Two middling strips beat a full one and a thin one, which waits on its own sums.
    const int64_t left = m - row;
    rows = left <= tile_rows ? left : left < 2 * tile_rows ? (left + 1) / 2 : tile_rows;
    const auto full = tile_of_size<T, Left>(rows, tile_vectors, sizes);
    const T* panel = b.data;
    int64_t fetched = k >= 4 * line_length<T> ? 0 : k;
    for (int64_t column = 0; column < whole; column += tile_columns<T>, panel += b.panel_stride) {
      for (int i = 0; i < 2 && fetched < k; ++i, fetched += line_length<T>) {
        prefetch_strip(a, row + rows, fetched);
      }
      full(row, column, tile_columns<T>, k, a, panel, b.row_stride, to);
    }
    if (rest) {
      const auto narrow = tile_of_size<T, Left>(rows, divide_up(rest, lanes<T>), sizes);
      narrow(row, whole, rest, k, a, panel, b.row_stride, to);
    }
  }
}

// Reads n runs of m adjacent elements and writes m runs of n.
template <class T>
void copy_transposed(int64_t m, int64_t n, const T* source, int64_t source_stride, T* target,
                     int64_t target_stride) {
  constexpr int side = lanes<T>;
  // The last square overlaps the one before it.
  for (int64_t row = 0; row < m; row += side) {
    for (int64_t column = 0; column < n; column += side) {
      const int64_t i = smaller(row, m - side), j = smaller(column, n - side);
      Vec<T> square[side];
#pragma GCC unroll 16
      for (int r = 0; r < side; ++r) square[r] = load(source + (j + r) * source_stride + i);
      transpose<T>(square);
#pragma GCC unroll 16
      for (int r = 0; r < side; ++r) store(target + (i + r) * target_stride + j, square[r]);
    }
  }
}

}  // namespace

template <class T>
void copy_matrix(int64_t m, int64_t n, Matrix<const T> source, Matrix<T> target) {
  if (target.column_stride != 1 && target.row_stride == 1) {
    return copy_matrix(n, m, source.transposed(), target.transposed());
  }
  if (target.column_stride == 1 && n >= lanes<T>) {
    if (source.column_stride == 1) {
      for (int64_t i = 0; i < m; ++i) {
        for (int64_t column = 0; column < n; column += lanes<T>) {
          const int64_t j = smaller(column, n - lanes<T>);
          store(&target(i, 0) + j, load(&source(i, 0) + j));
        }
      }
      return;
    }
    if (source.row_stride == 1 && m >= lanes<T>) {
      return copy_transposed(m, n, source.data, source.column_stride, target.data,
                             target.row_stride);
    }
  }
  if (m > n) {
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t i = 0; i < m; ++i) target(i, j) = source(i, j);
    }
  } else {
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t j = 0; j < n; ++j) target(i, j) = source(i, j);
    }
  }
}

template <class T>
Panels<T> pack(int64_t k, int64_t n, Matrix<const T> b, T* buffer) {
  constexpr int64_t width = tile_columns<T>;
  int64_t column = 0;
  if (b.column_stride == 1) {
    // A few rows at a time, so that reads and writes both run along cache lines.
    constexpr int64_t depth = 8;
    column = n - n % width;
    for (int64_t row = 0; row < k; row += depth) {
      for (int64_t j = 0; j < column; j += width) {
        for (int64_t i = row; i < smaller(row + depth, k); ++i) {
          __builtin_prefetch(&b(i + depth, 0) + j);
#pragma GCC unroll 4
          for (int v = 0; v < width; v += lanes<T>) {
            store(buffer + j * k + i * width + v, load(&b(i, 0) + j + v));
          }
        }
      }
    }
  }
  // Columns that are runs: while one panel is turned, ask for the same lines of the next.
  for (; b.row_stride == 1 && k >= 4 * line_length<T> && column + 2 * width <= n; column += width) {
    constexpr int64_t depth = line_length<T>;
    for (int64_t row = 0; row < k; row += depth) {
      const int64_t i = smaller(row, k - depth);
      for (int64_t j = 0; j < width; ++j) __builtin_prefetch(&b(i, column + width + j), 0, 2);
      copy_transposed(depth, width, &b(i, column), b.column_stride, buffer + column * k + i * width,
                      width);
    }
  }
  for (; column < n; column += width) {
    T* panel = buffer + column * k;
    // Stale bits in the spare lanes could be denormal, which is slow.
    if (n - column < width) std::memset(panel, 0, k * width * sizeof(T));
    copy_matrix<T>(k, smaller(width, n - column), b.from(0, column), {panel, width});
  }
  return {buffer, width, k * width};
}

template <class T>
void multiply_tiles(int64_t m, int64_t n, int64_t k, Matrix<const T> a, Panels<T> b,
                    const Destination<T>& to) {
  multiply_strips(m, n, k, a, b, to);
}

template <class T>
void multiply_tiles(int64_t m, int64_t n, int64_t k, Gathered<T> a, Panels<T> b,
                    const Destination<T>& to) {
  multiply_strips(m, n, k, a, b, to);
}

#define BACKLIT_INSTANTIATE(T)                                                        \
  template void copy_matrix(int64_t, int64_t, Matrix<const T>, Matrix<T>);            \
  template Panels<T> pack(int64_t, int64_t, Matrix<const T>, T*);                     \
  template void multiply_tiles(int64_t, int64_t, int64_t, Matrix<const T>, Panels<T>, \
                               const Destination<T>&);                                \
  template void multiply_tiles(int64_t, int64_t, int64_t, Gathered<T>, Panels<T>,     \
                               const Destination<T>&);
BACKLIT_INSTANTIATE(float)
BACKLIT_INSTANTIATE(double)

}  // namespace backlit::BACKLIT_LEVEL
