// Large host buffers, cut from mapped pages that are kept after use, since fresh ones fault.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace backlit {

// Free stretches are split and joined, so memory that served one size can serve any other.
class PageCache {
 public:
  // A stretch that is already here, or nullptr.
  void* reuse(size_t bytes);
  // A stretch that has new pages, for which all but `may_keep` bytes here make way; or nullptr.
  void* grow(size_t bytes, int64_t may_keep);
  void keep(void* start, size_t bytes);
  // Gives the oldest stretches back to the system.
  void shrink_to(int64_t bytes);

  int64_t size() const { return size_; }

 private:
  struct Stretch {
    char *begin = nullptr, *end = nullptr;

    size_t size() const { return end - begin; }
  };
  using Position = std::vector<Stretch>::iterator;

  Stretch remove(Position position);
  bool map_fresh(size_t bytes);

  std::vector<Stretch> free_;  // Oldest first; no two touch.
  Stretch fresh_;              // Mapped ahead, so that buffers lie side by side; never touched.
  int64_t size_ = 0;
};

}  // namespace backlit
