#include "kernels/pointwise.h"

#include "kernels/convert.h"

namespace backlit {
namespace {

constexpr int64_t kBufferBytes = 8192;

// A row this long is worth a call of its own, which spares gathering operands that are broadcast.
constexpr int64_t kLongRow = 32;

}  // namespace

void run_pointwise(Loop loop, const Dims& shape, std::span<const Strided> operands,
                   const DType* types) {
  const int count = operands.size();
  Convert converters[kMaxOperands];
  int64_t widest = 1;
  for (int i = 0; i < count; ++i) {
    converters[i] =
        i ? converter(types[i], operands[i].dtype) : converter(operands[0].dtype, types[0]);
    widest = std::max(widest, item_size(types[i]));
  }

  for_each_tile(shape, operands, kBufferBytes / widest, Walk::fastest, [&](const Tile& tile) {
    alignas(64) char buffers[kMaxOperands][kBufferBytes];
    const int64_t columns = tile.columns, rows = columns >= kLongRow ? 1 : tile.rows;
    Patch patches[kMaxOperands];
    unsigned repeats = 0, buffered = 0;
    for (int i = 0; i < count; ++i) {
      const Patch& given = tile.operands[i];
      const int64_t size = item_size(types[i]);
      patches[i] = given;
      if (i && given.column_step == 0 && (rows == 1 || given.row_step == 0)) {
        repeats |= 1u << i;
      } else if (operands[i].dtype != types[i] || given.column_step != size ||
                 (rows > 1 && given.row_step != columns * size)) {
        buffered |= 1u << i;
        patches[i] = {buffers[i], columns * size, size};
        if (i) converters[i](patches[i], given, tile.rows, columns);
      }
    }
    for (int64_t row = 0; row < tile.rows; row += rows) {
      char* data[kMaxOperands];
      for (int i = 0; i < count; ++i) {
        data[i] = patches[i].data + row * patches[i].row_step;
        if (!(repeats >> i & 1)) continue;
        if (row == 0 || patches[i].row_step) {
          converters[i]({buffers[i], 0, 0}, {data[i], 0, 0}, 1, 1);
          repeat_element(buffers[i], item_size(types[i]));
        }
        data[i] = buffers[i];
      }
      loop(data, repeats, rows * columns);
    }
    if (buffered & 1) converters[0](tile.operands[0], patches[0], tile.rows, columns);
  });
}

}  // namespace backlit
