#include "kernels/convert.h"

#include "kernels/element.h"

namespace backlit {
namespace {

template <class T>
constexpr bool is_common = std::is_same_v<T, float> || std::is_same_v<T, double> ||
                           std::is_same_v<T, int64_t> || std::is_same_v<T, bool>;

template <class T>
T read(const char* from) {
  // Memory that was never written, or came from elsewhere, may hold any byte as a bool.
  if constexpr (std::is_same_v<T, bool>) return *from != 0;
  return *reinterpret_cast<const T*>(from);
}

template <class To, class From>
void convert(const Patch& to, const Patch& from, int64_t rows, int64_t columns) {
  const int64_t to_step = to.column_step, from_step = from.column_step;
  for (int64_t row = 0; row < rows; ++row) {
    char* target = to.data + row * to.row_step;
    const char* source = from.data + row * from.row_step;
    To* packed = reinterpret_cast<To*>(target);
    // Loops that the compiler vectorises are built only for the usual pairs, to save build time.
    if constexpr (std::is_same_v<To, From> || is_common<To> || is_common<From>) {
      if (to_step == sizeof(To) && from_step == sizeof(From) && columns >= 8) {
        if constexpr (std::is_same_v<To, From>) {
          std::memmove(target, source, columns * sizeof(To));
        } else {
          for (int64_t i = 0; i < columns; ++i)
            packed[i] = cast_element<To>(read<From>(source + i * sizeof(From)));
        }
        continue;
      }
    }
    if constexpr (std::is_same_v<To, From>) {
      if (to_step == sizeof(To) && from_step == 0) {
        std::fill_n(packed, columns, read<From>(source));
        continue;
      }
    }
    for (int64_t i = 0; i < columns; ++i) {
      *reinterpret_cast<To*>(target + i * to_step) =
          cast_element<To>(read<From>(source + i * from_step));
      asm("");  // Vectorising a strided loop only makes it larger.
    }
  }
}

}  // namespace

Convert converter(DType to, DType from) {
  return with_element_type(to, [&]<class To>(To) {
    return with_element_type(from, []<class From>(From) -> Convert { return convert<To, From>; });
  });
}

void copy_strided(const Dims& shape, const Strided& to, const Strided& from) {
  const Convert copy = converter(to.dtype, from.dtype);
  const Strided operands[] = {to, from};
  for_each_tile(shape, operands, 4096, Walk::fastest, [&](const Tile& tile) {
    copy(tile.operands[0], tile.operands[1], tile.rows, tile.columns);
  });
}

}  // namespace backlit
