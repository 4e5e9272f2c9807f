// Working memory for the duration of a kernel, without a trip to the allocator.
#pragma once

#include <cstddef>
#include <cstdint>

namespace backlit {

// Uninitialised, cache-line aligned bytes from the top of a per-thread stack, so the same warm
// pages serve every call. What does not fit there comes from the heap.
class ScratchBytes {
 public:
  ScratchBytes(int64_t count, size_t item_size);
  ~ScratchBytes();
  ScratchBytes(const ScratchBytes&) = delete;
  ScratchBytes& operator=(const ScratchBytes&) = delete;

 protected:
  void* data_;

 private:
  size_t size_;
  size_t* stack_top_ = nullptr;
};

template <class T>
struct Scratch : ScratchBytes {
  [[gnu::always_inline]] explicit Scratch(int64_t count) : ScratchBytes(count, sizeof(T)) {}
  [[gnu::always_inline]] operator T*() const { return static_cast<T*>(data_); }
};

}  // namespace backlit
