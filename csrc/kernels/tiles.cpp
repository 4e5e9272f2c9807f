#include "kernels/tiles.h"

#include <array>

#include "kernels/thread_pool.h"

namespace backlit {
namespace {

constexpr int64_t kElementsPerThread = 16384;
constexpr int64_t kTransposedRows = 32;

struct Axis {
  int64_t size = 1;
  std::array<int64_t, kMaxOperands> steps = {};
};
using Axes = SmallVector<Axis, 6>;

// Innermost first, with neighbours merged wherever every operand allows it.
Axes merged_axes(const Dims& shape, std::span<const Strided> operands, Walk walk) {
  Axes axes;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    if (shape[dim] == 1) continue;
    Axis axis{shape[dim]};
    for (size_t i = 0; i < operands.size(); ++i)
      axis.steps[i] = operands[i].strides[dim] * item_size(operands[i].dtype);
    int position = axes.size();
    while (walk == Walk::fastest && position && axes[position - 1].steps[0] > axis.steps[0])
      --position;
    axes.insert(position, axis);
  }
  for (int dim = axes.size() - 1; dim > 0; --dim) {
    bool follows = true;
    for (size_t i = 0; i < operands.size(); ++i)
      follows &= axes[dim].steps[i] == axes[dim - 1].steps[i] * axes[dim - 1].size;
    if (!follows) continue;
    axes[dim - 1].size *= axes[dim].size;
    axes.erase(dim);
  }
  axes.resize(std::max(axes.size(), 2));
  return axes;
}

// If an operand runs along another axis than the first does, makes that one the rows.
bool face_transposed_operand(Axes& axes, std::span<const Strided> operands) {
  for (size_t i = 1; i < operands.size(); ++i) {
    for (int dim = 1; dim < axes.size(); ++dim) {
      if (axes[0].steps[i] >= 64 && axes[dim].steps[i] == item_size(operands[i].dtype)) {
        std::swap(axes[1], axes[dim]);
        return true;
      }
    }
  }
  return false;
}

}  // namespace

void walk_tiles(const Dims& shape, std::span<const Strided> operands, int64_t tile_size, Walk walk,
                TileTask task, const void* context) {
  if (std::ranges::count(shape, 0)) return;
  Axes axes = merged_axes(shape, operands, walk);
  const bool transposed = walk == Walk::fastest && face_transposed_operand(axes, operands);
  const int64_t columns = std::min(axes[0].size, tile_size / (transposed ? kTransposedRows : 1));
  const int64_t rows = std::min(axes[1].size, tile_size / columns);

  // From here on the axes count tiles.
  Axes grid = axes;
  for (int dim = 0; dim < 2; ++dim) {
    const int64_t extent = dim ? rows : columns;
    grid[dim].size = (axes[dim].size + extent - 1) / extent;
    for (int64_t& step : grid[dim].steps) step *= extent;
  }
  int64_t count = 1;
  for (const Axis& axis : grid) count *= axis.size;

  const auto run = [&](int64_t begin, int64_t end) {
    Tile tile;
    for (size_t i = 0; i < operands.size(); ++i)
      tile.operands[i] = {operands[i].data, axes[1].steps[i], axes[0].steps[i]};
    Dims at(grid.size(), 0);
    const auto move = [&](int dim, int64_t by) {
      at[dim] += by;
      for (size_t i = 0; i < operands.size(); ++i) tile.operands[i].data += by * grid[dim].steps[i];
    };
    for (int64_t dim = 0, left = begin; left; left /= grid[dim++].size)
      move(dim, left % grid[dim].size);
    for (int64_t left = end - begin;;) {
      tile.columns = std::min(columns, axes[0].size - at[0] * columns);
      tile.rows = std::min(rows, axes[1].size - at[1] * rows);
      task(context, tile);
      if (--left == 0) return;
      int dim = 0;
      for (; at[dim] + 1 == grid[dim].size; ++dim) move(dim, -at[dim]);
      move(dim, 1);
    }
  };
  if (walk == Walk::in_order || count == 1) return run(0, count);
  parallel_for(count, std::max<int64_t>(kElementsPerThread / (rows * columns), 1), run);
}

}  // namespace backlit
