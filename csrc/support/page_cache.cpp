#include "support/page_cache.h"

#include <algorithm>

#include "kernels/platform.h"

namespace backlit {
namespace {

constexpr size_t kMappedAhead = 64 << 20;
constexpr int64_t kMostStretches = 1024;

size_t whole_pages(size_t bytes) {
  static const size_t page = page_size();
  return (bytes + page - 1) & ~(page - 1);
}

}  // namespace

PageCache::Stretch PageCache::remove(Position position) {
  const Stretch stretch = *position;
  free_.erase(position);
  size_ -= stretch.size();
  return stretch;
}

void* PageCache::reuse(size_t bytes) {
  bytes = whole_pages(bytes);
  // The best fit; among equals the newest, which may still be in the processor's cache.
  Position best = free_.end();
  for (Position each = free_.begin(); each != free_.end(); ++each)
    if (each->size() >= bytes && (best == free_.end() || each->size() <= best->size())) best = each;
  if (best == free_.end()) return nullptr;
  if (best->size() == bytes) return remove(best).begin;
  size_ -= bytes;
  return (best->begin += bytes) - bytes;
}

bool PageCache::map_fresh(size_t bytes) {
  char* const pages = static_cast<char*>(allocate_pages(bytes));
  if (pages) fresh_ = {pages, pages + bytes};
  return pages;
}

void* PageCache::grow(size_t bytes, int64_t may_keep) {
  bytes = whole_pages(bytes);
  // A free stretch that ends where the fresh pages begin needs only some of them.
  const Position last = std::ranges::find(free_, fresh_.begin, &Stretch::end);
  if (last != free_.end()) fresh_.begin = remove(last).begin;
  shrink_to(may_keep);
  if (fresh_.size() < bytes) {
    free_pages(fresh_.begin, fresh_.size());
    fresh_ = {};
    if (!map_fresh(bytes + kMappedAhead)) {
      shrink_to(0);
      if (!map_fresh(bytes)) return nullptr;
    }
  }
  return (fresh_.begin += bytes) - bytes;
}

void PageCache::keep(void* start, size_t bytes) {
  Stretch joined{static_cast<char*>(start), static_cast<char*>(start) + whole_pages(bytes)};
  if (const Position before = std::ranges::find(free_, joined.begin, &Stretch::end);
      before != free_.end())
    joined.begin = remove(before).begin;
  if (const Position after = std::ranges::find(free_, joined.end, &Stretch::begin);
      after != free_.end())
    joined.end = remove(after).end;
  free_.push_back(joined);
  size_ += joined.size();
}

void PageCache::shrink_to(int64_t bytes) {
  while (size_ > bytes || std::ssize(free_) > kMostStretches) {
    Stretch& oldest = free_.front();
    const size_t excess = size_ > bytes ? whole_pages(size_ - bytes) : oldest.size();
    if (excess < oldest.size()) {
      free_pages(oldest.end -= excess, excess);
      size_ -= excess;
    } else {
      const Stretch gone = remove(free_.begin());
      free_pages(gone.begin, gone.size());
    }
  }
}

}  // namespace backlit
