#include "kernels/tiled_sum.h"

#include <numeric>
#include <vector>

#include "kernels/convert.h"
#include "kernels/reduce.h"

namespace backlit {
namespace {

constexpr int64_t kTileSize = 2048;

// Additions wait for each other, so eight totals run side by side.
template <class T>
T sum_with_gaps(const char* from, int64_t step, int64_t count) {
  const auto at = [&](int64_t i) { return *reinterpret_cast<const T*>(from + i * step); };
  T totals[8] = {};
  for (; count >= 16; count -= 16, from += 16 * step)
    for (int i = 0; i < 8; ++i) totals[i] += at(i) + at(i + 8);
  for (int i = 0; i < count; ++i) totals[0] += at(i);
  return std::accumulate(totals, totals + 8, T{0});
}

template <class T>
double sum_part(const Dims& shape, const Strided& input, DType dtype) {
  const Convert convert = converter(dtype, input.dtype);
  double total = 0;
  for_each_tile(shape, {&input, 1}, kTileSize, Walk::in_order, [&](const Tile& tile) {
    const Patch& from = tile.operands[0];
    if (input.dtype == dtype && from.column_step != sizeof(T) && tile.columns >= 32) {
      for (int64_t row = 0; row < tile.rows; ++row)
        total += sum_with_gaps<T>(from.data + row * from.row_step, from.column_step, tile.columns);
      return;
    }
    alignas(64) T buffer[kTileSize];
    T sum;
    convert({reinterpret_cast<char*>(buffer), tile.columns * item_size(dtype), sizeof(T)}, from,
            tile.rows, tile.columns);
    reduce(Fold::sum, buffer, &sum, {1, tile.rows * tile.columns});
    total += sum;
  });
  return total;
}

}  // namespace

double sum_in_tiles(const Dims& shape, const Strided& input, DType dtype) {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  const auto reach = [&](int d) { return shape[d] > 1 ? input.strides[d] : -1; };
  std::sort(order.begin(), order.end(), [&](int a, int b) { return reach(a) > reach(b); });
  Dims sizes = shape, strides = input.strides;
  int64_t count = 1;
  for (int d = 0; d < shape.size(); ++d) {
    sizes[d] = shape[order[d]];
    strides[d] = input.strides[order[d]];
    count *= shape[d];
  }

  // The parts do not depend on the number of threads, so neither does the result.
  const int64_t parts = std::min(1 + count / kStreamingGrain, shape[order[0]]);
  std::vector<double> totals(parts);
  parallel_for(parts, 1, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const int64_t begin = sizes[0] * i / parts;
      Dims part = sizes;
      part[0] = sizes[0] * (i + 1) / parts - begin;
      const Strided from{input.data + begin * strides[0] * item_size(input.dtype), input.dtype,
                         strides};
      totals[i] = (dtype == DType::float32 ? sum_part<float> : sum_part<double>)(part, from, dtype);
    }
  });
  return std::accumulate(totals.begin(), totals.end(), 0.0);
}

}  // namespace backlit
