// Walks strided arrays of one shape together, in rectangles that fit the cache.
#pragma once

#include <span>

#include "kernels/dtype.h"
#include "support/small_vector.h"

namespace backlit {

constexpr int kMaxOperands = 8;

struct Strided {
  char* data;
  DType dtype;
  Dims strides;  // In elements, one for each dimension of the walk.
};

// One operand's part of a tile. The steps are in bytes.
struct Patch {
  char* data;
  int64_t row_step, column_step;
};

struct Tile {
  int64_t rows, columns;
  Patch operands[kMaxOperands];
};

enum class Walk {
  fastest,   // In the memory order of the first operand, on all threads.
  in_order,  // In the order of the indices, on this thread.
};

using TileTask = void (*)(const void* context, const Tile& tile);
void walk_tiles(const Dims& shape, std::span<const Strided> operands, int64_t tile_size, Walk walk,
                TileTask task, const void* context);

// Calls body(tile) on tiles of at most `tile_size` elements.
template <class Body>
void for_each_tile(const Dims& shape, std::span<const Strided> operands, int64_t tile_size,
                   Walk walk, const Body& body) {
  walk_tiles(
      shape, operands, tile_size, walk,
      [](const void* context, const Tile& tile) { (*static_cast<const Body*>(context))(tile); },
      &body);
}

}  // namespace backlit
