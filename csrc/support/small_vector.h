// A vector that keeps its first few items inline.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <new>
#include <utility>

namespace backlit {

template <class T, int kInline>
class SmallVector {
 public:
  SmallVector() {}
  explicit SmallVector(int64_t count) { resize(count); }
  SmallVector(int64_t count, const T& value) {
    reserve(count);
    while (size_ < count) new (data_ + size_++) T(value);
  }
  SmallVector(const T* first, const T* last) { append(first, last); }
  SmallVector(std::initializer_list<T> items) { append(items.begin(), items.end()); }
  SmallVector(const SmallVector& other) { append(other.begin(), other.end()); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { reset(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      append(other.begin(), other.end());
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      reset();
      take(other);
    }
    return *this;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](int64_t i) { return data_[i]; }
  const T& operator[](int64_t i) const { return data_[i]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  template <class... Parts>
  T& emplace_back(Parts&&... parts) {
    reserve(size_ + 1);
    T* item = new (data_ + size_) T(std::forward<Parts>(parts)...);
    ++size_;
    return *item;
  }
  void push_back(T item) { emplace_back(std::move(item)); }
  void pop_back() { data_[--size_].~T(); }
  void append(const T* first, const T* last) {
    reserve(size_ + (last - first));
    T* target = end();
    size_ += last - first;
    for (; first != last; ++first) {
      new (target++) T(*first);
      asm("");  // Keeps this a loop: a call to memcpy costs more than a few items do.
    }
  }
  void insert(int position, T item) {
    push_back(std::move(item));
    std::rotate(begin() + position, end() - 1, end());
  }
  void erase(int position) {
    std::move(begin() + position + 1, end(), begin() + position);
    pop_back();
  }
  void resize(int64_t count) {
    reserve(count);
    while (size_ > count) pop_back();
    while (size_ < count) new (data_ + size_++) T();
  }
  void clear() {
    while (size_) pop_back();
  }
  void reserve(int64_t count) {
    if (count > capacity_) [[unlikely]]
      grow(count);
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (int i = 0; i < a.size_; ++i)
      if (a[i] != b[i]) return false;
    return true;
  }

 private:
  T* inline_items() { return reinterpret_cast<T*>(inline_); }

  [[gnu::noinline]] void grow(int64_t count) {
    if (count > INT32_MAX / 2) throw std::bad_alloc();
    const int capacity = std::max<int64_t>(count, 2 * capacity_);
    T* moved = static_cast<T*>(::operator new(capacity * sizeof(T)));
    std::uninitialized_move(begin(), end(), moved);
    std::destroy(begin(), end());
    if (data_ != inline_items()) ::operator delete(data_);
    data_ = moved;
    capacity_ = capacity;
  }
  void reset() {
    clear();
    if (data_ != inline_items()) ::operator delete(data_);
    data_ = inline_items();
    capacity_ = kInline;
  }
  void take(SmallVector& other) {
    if (other.data_ == other.inline_items()) {
      for (T& item : other) new (data_ + size_++) T(std::move(item));
      other.clear();
    } else {
      data_ = std::exchange(other.data_, other.inline_items());
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, kInline);
    }
  }

  T* data_ = inline_items();
  int size_ = 0;
  int capacity_ = kInline;
  alignas(T) char inline_[kInline * sizeof(T)];
};

// A shape, a set of strides or a list of dimensions.
using Dims = SmallVector<int64_t, 5>;

}  // namespace backlit
