#include "kernels/pointwise.h"

#include "kernels/convert.h"

namespace backlit {

// A row this long is worth a call of its own, which spares gathering operands that are broadcast.
constexpr int64_t kLongRow = 32;

void TileLoop::operator()(const Tile& tile) const {
  alignas(64) char buffers[kMaxOperands][kTileBytes];
  const int64_t columns = tile.columns, rows = columns >= kLongRow ? 1 : tile.rows;
  Patch patches[kMaxOperands];
  unsigned repeats = 0, buffered = 0;
  for (int i = 0; i < count; ++i) {
    const Patch& given = tile.operands[i];
    const int64_t size = item_size(types[i]);
    patches[i] = given;
    if (i && given.column_step == 0 && (rows == 1 || given.row_step == 0)) {
      repeats |= 1u << i;
    } else if (stored[i] != types[i] || given.column_step != size ||
               (rows > 1 && given.row_step != columns * size)) {
      buffered |= 1u << i;
      patches[i] = {buffers[i], columns * size, size};
      if (i) converter(types[i], stored[i])(patches[i], given, tile.rows, columns);
    }
  }
  for (int64_t row = 0; row < tile.rows; row += rows) {
    char* data[kMaxOperands];
    for (int i = 0; i < count; ++i) {
      data[i] = patches[i].data + row * patches[i].row_step;
      if (!(repeats >> i & 1)) continue;
      if (row == 0 || patches[i].row_step) {
        if (stored[i] != types[i]) converter(types[i], stored[i])({buffers[i]}, {data[i]}, 1, 1);
        repeat_element(buffers[i], stored[i] == types[i] ? data[i] : buffers[i],
                       item_size(types[i]));
      }
      data[i] = buffers[i];
    }
    loop(data, repeats, rows * columns);
  }
  if (buffered & 1)
    converter(stored[0], types[0])(tile.operands[0], patches[0], tile.rows, columns);
}

void run_pointwise(const TileLoop& tiles, const Dims& shape, std::span<const Strided> operands) {
  int64_t widest = 1;
  for (int i = 0; i < tiles.count; ++i) widest = std::max(widest, item_size(tiles.types[i]));
  for_each_tile(shape, operands, kTileBytes / widest, Walk::fastest, tiles);
}

}  // namespace backlit
