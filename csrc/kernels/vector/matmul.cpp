// Plans a matrix product: which way round, in what blocks, and on how many threads.
#include "kernels/matmul.h"

#include <bit>
#include <cstring>
#include <numeric>

#include "kernels/crew.h"
#include "kernels/scratch.h"
#include "kernels/thread_pool.h"
#include "kernels/vector/product_tiles.h"
#include "kernels/vector/transpose.h"

namespace backlit::BACKLIT_LEVEL {
namespace {

// An operand that spans no more than this is read where it lies.
constexpr int64_t cached_bytes = 32 << 10;
// A strip of a, this long, stays in the first-level cache and a packed block of b in the second.
template <class T>
constexpr int64_t most_depth = 2048 / sizeof(T);
constexpr int64_t packed_bytes = 256 << 10;
// Vector multiply-adds that make it worth waking a thread.
constexpr int64_t work_per_thread = 16384;
// The rows of a column-major a that are packed together: whole strips and whole cache lines.
template <class T>
constexpr int64_t group_rows = std::lcm(tile_rows, line_length<T>);
// With this few rows, b is read too few times to repay packing it.
constexpr int64_t few_rows = 3;

template <class T>
Product<T> transposed(const Product<T>& p) {
  return {p.n,
          p.m,
          p.k,
          p.b.transposed(),
          p.a.transposed(),
          p.out.transposed(),
          p.addend.transposed(),
          p.alpha,
          p.beta,
          p.batch};
}

template <class T>
Product<T> part(Product<T> p, int64_t item, int64_t row, int64_t rows, int64_t column,
                int64_t columns) {
  p.m = smaller(rows, p.m - row);
  p.n = smaller(columns, p.n - column);
  p.a = p.a.from(row, 0, item);
  p.b = p.b.from(0, column, item);
  p.out = p.out.from(row, column, item);
  p.addend = p.addend.from(row, column, item);
  return p;
}

// out = alpha * sums + beta * addend, for the strides that a tile cannot write.
template <class T>
void finish(const Product<T>& p, Matrix<const T> sums) {
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      const T value = p.alpha * sums(i, j);
      p.out(i, j) = p.addend.data ? value + p.beta * p.addend(i, j) : value;
    }
  }
}

// Dot products of one run with `Count` others, in the first lanes of the result.
template <class T, int Count>
Vec<T> dots(int64_t k, const T* one, const T* others, int64_t stride) {
  // A lone product is split over several sums, so that none waits for the last.
  constexpr int ways = Count == 1 ? smaller(4, lanes<T>) : 1;
  Vec<T> sums[lanes<T>] = {};
  int64_t j = 0;
  for (; j + ways * lanes<T> <= k; j += ways * lanes<T>) {
#pragma GCC unroll 16
    for (int i = 0; i < Count * ways; ++i) {
      const int64_t at = j + i / Count * lanes<T>;
      sums[i] = fma(load(one + at), load(others + i % Count * stride + at), sums[i]);
    }
  }
  for (; j < k; j += lanes<T>) {
#pragma GCC unroll 16
    for (int i = 0; i < Count; ++i) {
      sums[i] =
          fma(load_up_to(one + j, k - j), load_up_to(others + i * stride + j, k - j), sums[i]);
    }
  }
#pragma GCC unroll 4
  for (int i = 1; i < ways; ++i) sums[0] += sums[i];
  transpose<T>(sums);
#pragma GCC unroll 16
  for (int i = 1; i < lanes<T>; ++i) sums[0] += sums[i];
  return sums[0];
}

// For a few rows of a, when the rows of a and the columns of b are runs.
template <class T>
void multiply_by_dots(const Product<T>& p) {
  constexpr int64_t width = 64;
  T sums[few_rows][width + lanes<T>];
  const int64_t stride = p.b.column_stride;
  for (int64_t column = 0; column < p.n; column += width) {
    const Product<T> block = part(p, 0, 0, p.m, column, width);
    for (int64_t j = 0; j < block.n;) {
      const bool many = j + lanes<T> <= block.n;
      for (int64_t i = 0; i < p.m; ++i) {
        const T *row = &p.a(i, 0), *columns = &block.b(0, j);
        store(&sums[i][j], many ? dots<T, lanes<T>>(p.k, row, columns, stride)
                                : dots<T, 1>(p.k, row, columns, stride));
      }
      j += many ? lanes<T> : 1;
    }
    finish<T>(block, {sums[0], width + lanes<T>});
  }
}

// Copies a column-major `a` a few cache lines of each column at a time, each strip by itself.
template <class T>
void multiply_packing_left(int64_t m, int64_t n, int64_t k, Matrix<const T> a, Panels<T> b,
                           const Destination<T>& to) {
  constexpr int64_t height = group_rows<T>, strips = height / tile_rows;
  // A strip is copied in a round number of elements; the next column overwrites the excess.
  constexpr int64_t rounded = std::bit_ceil<unsigned>(tile_rows);
  constexpr int64_t gap = tile_rows * most_depth<T> + line_length<T>;
  Scratch<T> buffer(strips * gap);
  T* const group = buffer;
  for (int64_t row = 0; row < m; row += height) {
    const int64_t rows = smaller(height, m - row);
    if (rows < height) {
      copy_matrix<T>(rows, k, a.from(row, 0), {group, 1, rows});
      return multiply_tiles<T>(rows, n, k, {group, 1, rows}, b, to.from_row(row));
    }
    for (int64_t j = 0; j < k; ++j) {
      const T* source = &a(row, j);
      for (int i = 0; i < height; i += line_length<T>) {
        __builtin_prefetch(source + 8 * a.column_stride + i);
      }
#pragma GCC unroll 8
      for (int s = 0; s < strips; ++s) {
        std::memcpy(group + s * gap + j * tile_rows, source + s * tile_rows,
                    (s + 1 < strips ? rounded : tile_rows) * sizeof(T));
      }
    }
    for (int s = 0; s < strips; ++s) {
      multiply_tiles<T>(tile_rows, n, k, {group + s * gap, 1, tile_rows}, b,
                        to.from_row(row + s * tile_rows));
    }
  }
}

// For an output and an addend whose rows are runs.
template <class T>
void multiply_by_blocks(const Product<T>& p) {
  const auto is_cached = [](int64_t runs, int64_t stride) {
    return runs * stride * int64_t{sizeof(T)} <= cached_bytes;
  };
  const bool b_is_cached = is_cached(p.k, p.b.row_stride);
  const bool b_in_place = p.b.column_stride == 1 && (b_is_cached || p.m <= tile_rows);
  const bool pack_a = p.a.row_stride == 1 && p.m > 1 && !is_cached(p.k, p.a.column_stride);
  // A large b that is read in place streams in along a few rows at a time.
  const bool streams = b_in_place && !b_is_cached && p.n > 4 * tile_columns<T>;
  const int64_t depth = even_step(p.k, streams ? 8 : most_depth<T>, 8);
  // With few rows, turning b is much of the work, and goes fastest into a small block.
  const bool is_tall = p.m >= 16 * tile_rows;
  const int64_t bytes = is_tall || p.b.column_stride == 1 ? packed_bytes : packed_bytes / 8;
  const int64_t width = even_step(p.n, bytes / sizeof(T) / depth, tile_columns<T>);

  for (int64_t column = 0, n; column < p.n; column += n) {
    n = smaller(width, p.n - column);
    const bool in_place = b_in_place && n >= lanes<T>;
    if (in_place) n -= n % lanes<T>;
    Scratch<T> buffer(in_place ? 0 : packed_size<T>(depth, n));
    Destination<T> to{&p.out(0, column),   p.out.row_stride, p.addend.from(0, column).data,
                      p.addend.row_stride, p.alpha,          p.beta};
    for (int64_t j = 0; j < p.k; j += depth) {
      const int64_t k = smaller(depth, p.k - j);
      const Matrix<const T> a = p.a.from(0, j), b = p.b.from(j, column);
      const Panels<T> panels =
          in_place ? Panels<T>{b.data, b.row_stride, tile_columns<T>} : pack<T>(k, n, b, buffer);
      // Fetching another thread's block repays itself only over many rows.
      const int64_t unit = pack_a ? group_rows<T> : 2 * tile_rows;
      const int64_t units = is_tall ? p.m / unit : 1;
      share_work(units, [&](int64_t begin, int64_t end) {
        const int64_t row = begin * unit, m = (end == units ? p.m : end * unit) - row;
        pack_a ? multiply_packing_left(m, n, k, a.from(row, 0), panels, to.from_row(row))
               : multiply_tiles(m, n, k, a.from(row, 0), panels, to.from_row(row));
      });
      to = to.continued();
    }
  }
}

template <class T>
bool suits_dots(const Product<T>& p) {
  return p.m <= few_rows && p.a.column_stride == 1 && p.b.row_stride == 1 && p.k >= lanes<T>;
}

template <class T>
void multiply_on_this_thread(const Product<T>& p) {
  if (suits_dots(p)) return multiply_by_dots(p);
  if (p.out.column_stride == 1 && p.addend.column_stride == 1) return multiply_by_blocks(p);
  if (p.out.column_stride == 1 && p.addend.column_stride == 0) {
    for (int64_t i = 0; i < p.m; ++i) std::fill_n(&p.out(i, 0), p.n, p.addend(i, 0));
    Product<T> onto_bias = p;
    onto_bias.addend = p.out;
    return multiply_by_blocks(onto_bias);
  }
  constexpr int64_t side = 192;
  Scratch<T> sums(side * side);
  for (int64_t row = 0; row < p.m; row += side) {
    for (int64_t column = 0; column < p.n; column += side) {
      const Product<T> block = part(p, 0, row, side, column, side);
      multiply_by_blocks<T>({block.m, block.n, p.k, block.a, block.b, {sums, block.n}});
      finish<T>(block, {sums, block.n});
    }
  }
}

// A small output of long sums: threads take stretches of k, which also keeps rounding errors low.
template <class T>
void multiply_in_stretches(const Product<T>& p, int64_t stretch, int64_t grain) {
  const int64_t count = divide_up(p.k, stretch), size = p.m * p.n;
  Scratch<T> sums(count * size);
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t j = i * stretch;
      multiply_on_this_thread<T>({p.m,
                                  p.n,
                                  smaller(stretch, p.k - j),
                                  p.a.from(0, j),
                                  p.b.from(j, 0),
                                  {sums + i * size, p.n}});
    }
  });
  for (int64_t gap = 1; gap < count; gap *= 2) {
    for (int64_t i = 0; i + gap < count; i += 2 * gap) {
      for (int64_t j = 0; j < size; ++j) sums[i * size + j] += sums[(i + gap) * size + j];
    }
  }
  finish<T>(p, {sums, p.n});
}

// Makes one tall product of a batch that shares b, if the rows are evenly spaced throughout.
template <class T>
bool fold_batch(Product<T>& p) {
  const auto continues = [&](auto& x) {
    return !x.data || p.m == 1 || x.batch_stride == p.m * x.row_stride;
  };
  if (p.b.batch_stride || !continues(p.a) || !continues(p.out) || !continues(p.addend))
    return false;
  if (p.m == 1) {
    p.a.row_stride = p.a.batch_stride;
    p.out.row_stride = p.out.batch_stride;
    p.addend.row_stride = p.addend.batch_stride;
  }
  p.m *= p.batch;
  p.batch = 1;
  return true;
}

// Vectors run along the output's rows, so turn the product if its columns serve better.
template <class T>
void orient(Product<T>& p) {
  // The stride of a dimension of size 1 means nothing: make it the one that the fast paths want.
  if (p.m == 1) p.a.row_stride = p.out.row_stride = p.addend.row_stride = 1;
  if (p.n == 1) p.b.column_stride = p.out.column_stride = p.addend.column_stride = 1;
  if (!p.addend.data) p.addend.row_stride = p.addend.column_stride = 1;
  const bool is_narrow = p.n <= few_rows && p.n < p.m && (p.n == 1 || p.k >= 4 * lanes<T>);
  const bool is_column_major = p.out.column_stride != 1 && p.out.row_stride == 1 && p.m > few_rows;
  if (is_narrow || is_column_major) p = transposed(p);
}

}  // namespace

template <class T>
void multiply(Product<T> p) {
  if (p.m == 0 || p.n == 0 || p.batch == 0) return;
  if (p.k == 0) {
    const T zero = 0;
    p.alpha = 0;
    p.a = p.b = {};
    for (int64_t i = 0; i < p.batch; ++i) finish<T>(part(p, i, 0, p.m, 0, p.n), {&zero, 0, 0});
    return;
  }
  if (p.batch > 1 && !fold_batch(p)) {
    if (Product<T> turned = transposed(p); fold_batch(turned)) p = transposed(turned);
  }
  orient(p);

  // Reading an operand costs about as much as multiplying it by a few rows.
  const double work = double(p.batch) * (p.m + 2) * p.k * divide_up(p.n, lanes<T>);
  if (p.batch == 1 && p.m * p.n <= 4096 && p.k >= 4096) {
    const int64_t stretch = round_up(larger(2048, p.k * p.m * p.n >> 20), 64);
    return multiply_in_stretches(p, stretch, 1 + work_per_thread * (p.k / stretch) / work);
  }
  if (p.batch == 1 && work < 2 * work_per_thread) return multiply_on_this_thread(p);

  // Threads take the items of a batch, and cut them up if there are too few to share evenly.
  const double useful = 1 + work / work_per_thread;
  const int64_t threads = useful < thread_count() ? useful : thread_count();
  const int64_t pieces = p.batch >= 4 * threads ? 1 : threads / std::gcd(threads, p.batch);
  // Each piece packs its columns of b and reads its rows of a: seek the least of that.
  int64_t rows = p.m, columns = p.n;
  for (int64_t down = 1, least = INT64_MAX; down <= pieces; ++down) {
    if (pieces % down) continue;
    const int64_t m = smaller(p.m, round_up(divide_up(p.m, down), 2));
    const int64_t n = smaller(p.n, round_up(divide_up(p.n, pieces / down), tile_columns<T>));
    const int64_t cost = m * n + 4 * lanes<T> * (m + n);
    if (cost < least) least = cost, rows = m, columns = n;
  }
  const int64_t down = divide_up(p.m, rows), across = divide_up(p.n, columns);
  const int64_t count = p.batch * down * across;
  parallel_for(count, larger(1, count / larger(1, useful - 1)), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      multiply_on_this_thread(part(p, i / across / down, i / across % down * rows, rows,
                                   i % across * columns, columns));
    }
  });
}

template void multiply(Product<float>);
template void multiply(Product<double>);

}  // namespace backlit::BACKLIT_LEVEL
