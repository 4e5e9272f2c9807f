// Small reference-counted records that come from a free list. They rely on the GIL.
#pragma once

#include <cstddef>
#include <new>
#include <utility>

namespace backlit {

#if defined(__SANITIZE_ADDRESS__)
constexpr int kFreeListLength = 0;  // Recycling would hide a use after free.
#else
constexpr int kFreeListLength = 8192;
#endif

// Blocks of one size, kept for reuse.
class FreeList {
 public:
  void* pop() {
    void* block = head_;
    if (block) {
      head_ = *static_cast<void**>(block);
      --length_;
    }
    return block;
  }
  // False if the list is full, and the block still the caller's.
  bool push(void* block, int limit = kFreeListLength) {
    if (length_ >= limit) return false;
    *static_cast<void**>(block) = std::exchange(head_, block);
    ++length_;
    return true;
  }

 private:
  void* head_ = nullptr;
  int length_ = 0;
};

template <class T>
struct Pooled {
  static void* operator new(size_t size) {
    void* block = spare.pop();
    return block ? block : ::operator new(size);
  }
  static void operator delete(void* block) {
    if (!spare.push(block)) ::operator delete(block);
  }

  static inline FreeList spare;
  int references = 0;
};

template <class T>
class Shared {
 public:
  Shared(T* record = nullptr) : record_(record) {
    if (record_) ++record_->references;
  }
  Shared(const Shared& other) : Shared(other.record_) {}
  Shared(Shared&& other) noexcept : record_(std::exchange(other.record_, nullptr)) {}
  ~Shared() {
    if (record_ && --record_->references == 0) delete record_;
  }
  Shared& operator=(Shared other) noexcept {
    std::swap(record_, other.record_);
    return *this;
  }

  T* operator->() const { return record_; }
  operator T*() const { return record_; }

 private:
  T* record_;
};

}  // namespace backlit
