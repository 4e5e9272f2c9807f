#include "support/memory.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <unordered_map>
#include <vector>

#include "kernels/platform.h"
#include "support/pooled.h"

namespace backlit {
namespace {

constexpr size_t kAlignment = 64, kPage = 4096;
constexpr size_t kLargestSmall = 128 << 10;
constexpr size_t kBytesPerList = 2 << 20;
constexpr int64_t kLargestCache = int64_t{1} << 30;
constexpr int64_t kMostCachedBlocks = 1024;

MemoryUse use;
FreeList small_lists[48];

struct SizeClass {
  int index;
  size_t bytes;
};

// Multiples of 64 up to 256, and then four classes to each doubling.
SizeClass size_class(size_t bytes) {
  const size_t last = (bytes - 1) / kAlignment;
  const int shift = std::max<int>(std::bit_width(last), 3) - 3;
  return {static_cast<int>(4 * shift + (last >> shift)),
          (((last >> shift) + 1) << shift) * kAlignment};
}

struct Block {
  void* start;
  size_t bytes;
};

// Never destroyed: tensors may outlive static objects.
auto& cache = *new std::vector<Block>;  // Oldest first.
auto& mapped_bytes = *new std::unordered_map<void*, size_t>;

void shrink_cache(int64_t bytes) {
  auto block = cache.begin();
  for (; block != cache.end() && (use.cached > bytes || cache.end() - block > kMostCachedBlocks);
       ++block) {
    use.cached -= block->bytes;
    mapped_bytes.erase(block->start);
    free_pages(block->start, block->bytes);
  }
  cache.erase(cache.begin(), block);
}

void* allocate_large(size_t bytes) {
  bytes = (bytes + kPage - 1) / kPage * kPage;
  // The best fit; among equals the newest, which may still be in the processor's cache.
  auto best = cache.end();
  for (auto block = cache.begin(); block != cache.end(); ++block)
    if (block->bytes >= bytes && block->bytes <= bytes + bytes / 2 &&
        (best == cache.end() || block->bytes <= best->bytes))
      best = block;
  if (best != cache.end()) {
    const Block found = *best;
    cache.erase(best);
    use.cached -= found.bytes;
    return found.start;
  }
  // Cached blocks may take the process only a little past what the program has needed at once.
  const int64_t wanted = use.live + bytes, peak = std::max(use.peak, wanted);
  shrink_cache(peak + peak / 3 - wanted);
  void* start = allocate_pages(bytes);
  if (!start) {
    shrink_cache(0);
    start = allocate_pages(bytes);
  }
  if (start) mapped_bytes[start] = bytes;
  return start;
}

}  // namespace

void* allocate_buffer(size_t bytes) {
  void* buffer;
  if (bytes <= kLargestSmall) {
    const SizeClass size = size_class(bytes);
    buffer = small_lists[size.index].pop();
    if (!buffer) buffer = std::aligned_alloc(kAlignment, size.bytes);
  } else {
    buffer = bytes < size_t{1} << 60 ? allocate_large(bytes) : nullptr;
  }
  if (buffer) use.peak = std::max(use.peak, use.live += bytes);
  return buffer;
}

void free_buffer(void* buffer, size_t bytes) {
  use.live -= bytes;
  if (bytes <= kLargestSmall) {
    const SizeClass size = size_class(bytes);
    const int limit = std::min<int>(kFreeListLength, kBytesPerList >> std::bit_width(bytes - 1));
    if (!small_lists[size.index].push(buffer, limit)) std::free(buffer);
  } else {
    cache.push_back({buffer, mapped_bytes[buffer]});
    use.cached += cache.back().bytes;
    shrink_cache(kFreeListLength ? kLargestCache : 0);
  }
}

MemoryUse& memory_use() { return use; }

}  // namespace backlit
