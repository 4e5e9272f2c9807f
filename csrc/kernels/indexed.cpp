#include "kernels/indexed.h"

#include <atomic>

#include "kernels/element.h"

namespace backlit {
namespace {

constexpr int64_t kTileSize = 4096;

template <class T>
T* element(const Patch& patch, int64_t row, int64_t column) {
  return reinterpret_cast<T*>(patch.data + row * patch.row_step + column * patch.column_step);
}

template <Transfer kDirection, class T>
void move_one(T& value, T& indexed) {
  if constexpr (kDirection == Transfer::read) {
    value = indexed;
  } else if constexpr (kDirection == Transfer::write) {
    indexed = value;
  } else if constexpr (is_half_element<T>) {
    indexed = T(static_cast<float>(indexed) + static_cast<float>(value));
  } else {
    indexed = indexed + value;
  }
}

struct Range {
  uint64_t limit;
  int64_t stride;
  mutable std::atomic<bool> exceeded = false;
};

template <Transfer kDirection, class T>
void move_tile(const void* context, const Tile& tile) {
  const Range& range = *static_cast<const Range*>(context);
  const Patch values = tile.operands[0], indexed = tile.operands[1], offsets = tile.operands[2];
  const uint64_t limit = range.limit;
  const int64_t columns = tile.columns, stride = range.stride;
  const bool whole_rows = offsets.column_step == 0 && values.column_step == sizeof(T) &&
                          indexed.column_step == sizeof(T);
  const bool within_rows = indexed.column_step == 0 && stride == 1 &&
                           values.column_step == sizeof(T) &&
                           offsets.column_step == sizeof(int64_t);
  for (int64_t row = 0; row < tile.rows; ++row) {
    T *first = element<T>(values, row, 0), *second = element<T>(indexed, row, 0);
    const int64_t* places = element<int64_t>(offsets, row, 0);
    if (whole_rows) {
      const uint64_t at = *places;
      if (at >= limit) return range.exceeded.store(true);
      second += at * stride;
      for (int64_t i = 0; i < columns; ++i) move_one<kDirection>(first[i], second[i]);
    } else if (within_rows) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < columns; ++i) {
        const uint64_t at = places[i];
        if (at >= limit) return range.exceeded.store(true);
        move_one<kDirection>(first[i], second[at]);
      }
    } else {
      for (int64_t i = 0; i < columns; ++i) {
        const uint64_t at = *element<int64_t>(offsets, row, i);
        if (at >= limit) return range.exceeded.store(true);
        move_one<kDirection>(*element<T>(values, row, i), element<T>(indexed, row, i)[at * stride]);
      }
    }
  }
}

// Moving needs only the size of an element.
template <Transfer kDirection>
TileTask mover(int64_t size) {
  return size == 1   ? move_tile<kDirection, uint8_t>
         : size == 2 ? move_tile<kDirection, int16_t>
         : size == 4 ? move_tile<kDirection, int32_t>
         : size == 8 ? move_tile<kDirection, int64_t>
                     : move_tile<kDirection, std::complex<double>>;
}

}  // namespace

bool add_offsets(const Dims& shape, const Strided& offsets, const Strided& index, int64_t lowest,
                 int64_t size, int64_t stride, int64_t& bad_index) {
  bool valid = true;
  const Strided operands[] = {offsets, index};
  for_each_tile(shape, operands, kTileSize, Walk::in_order, [&](const Tile& tile) {
    const Patch to = tile.operands[0], from = tile.operands[1];
    for (int64_t row = 0; valid && row < tile.rows; ++row) {
      for (int64_t i = 0, columns = tile.columns; i < columns; ++i) {
        const int64_t at = *element<int64_t>(from, row, i);
        if (at < lowest || at >= size) [[unlikely]] {
          valid = false;
          bad_index = at;
          return;
        }
        *element<int64_t>(to, row, i) += (at < 0 ? at + size : at) * stride;
      }
    }
  });
  return valid;
}

bool transfer(Transfer direction, const Dims& shape, const Strided& values, const Strided& indexed,
              const Strided& offsets, int64_t limit, int64_t stride) {
  const Strided operands[] = {values, indexed, offsets};
  const int64_t size = item_size(values.dtype);
  const TileTask task = direction == Transfer::read ? mover<Transfer::read>(size)
                        : direction == Transfer::write
                            ? mover<Transfer::write>(size)
                            : with_element_type(values.dtype, []<class T>(T) -> TileTask {
                                return move_tile<Transfer::add, T>;
                              });
  const Range range{static_cast<uint64_t>(limit), stride};
  walk_tiles(shape, operands, kTileSize,
             direction == Transfer::read ? Walk::fastest : Walk::in_order, task, &range);
  return !range.exceeded;
}

}  // namespace backlit
