// The layout that reductions, scans and softmax work on, and its division among threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/thread_pool.h"

namespace backlit {

// The first `width` columns of a contiguous [outer, length, inner] array. A line runs along the
// middle axis: it is a row if `inner` is 1. Arrays of one value per line are [outer, inner].
struct Lines {
  int64_t outer = 1, length = 1, inner = 1, width = inner;

  int64_t count() const { return outer * width; }
  int64_t size() const { return count() * length; }
};

// Where a part of some lines starts, among their elements and among their per-line values.
struct LinesOffset {
  int64_t element, line;
};

// The fewest elements worth another thread, for a pass that only streams through them.
constexpr int64_t kStreamingGrain = 1 << 16;

// Calls body(part, offset) on parts that cover the lines, on several threads if they are large.
template <class Body>
void parallel_lines(const Lines& lines, int64_t grain, const Body& body) {
  if (lines.count() == 0) return;
  if (lines.size() < 2 * grain) return body(lines, LinesOffset{0, 0});

  constexpr int64_t kStrip = 32;  // Columns; keeps threads off each other's cache lines.
  const int64_t strips = (lines.width + kStrip - 1) / kStrip;
  const bool by_outer = lines.outer >= std::min<int64_t>(strips, 4 * thread_count());
  const int64_t units = by_outer ? lines.outer : strips;
  parallel_for(units, 1 + grain / (lines.size() / units + 1), [&](int64_t begin, int64_t end) {
    Lines part = lines;
    if (by_outer) {
      part.outer = end - begin;
      body(part, LinesOffset{begin * lines.length * lines.inner, begin * lines.inner});
    } else {
      part.width = std::min(end * kStrip, lines.width) - begin * kStrip;
      body(part, LinesOffset{begin * kStrip, begin * kStrip});
    }
  });
}

}  // namespace backlit
