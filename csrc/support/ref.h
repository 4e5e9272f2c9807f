// An owning pointer to a Python object.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <type_traits>
#include <utility>

namespace backlit {

// Thrown once a Python exception has been set.
struct PythonError {};

template <class T>
class Owned {
 public:
  Owned() = default;
  Owned(std::nullptr_t) {}
  // Takes a new reference. To take over an existing one, use steal().
  Owned(T* object) : object_(object) { Py_XINCREF(base()); }
  Owned(const Owned& other) : Owned(other.get()) {}
  Owned(Owned&& other) noexcept : object_(other.release()) {}
  template <class U>
    requires(std::is_same_v<T, PyObject> && !std::is_same_v<U, PyObject>)
  Owned(Owned<U> other) : object_(other.release()) {}
  ~Owned() { Py_XDECREF(base()); }

  Owned& operator=(Owned other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }

  static Owned adopt(T* object) {
    Owned owned;
    owned.object_ = object;
    return owned;
  }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  operator T*() const { return object_; }
  T* release() { return std::exchange(object_, nullptr); }

 private:
  // Through void*, so that T may still be incomplete.
  PyObject* base() const { return static_cast<PyObject*>(static_cast<void*>(object_)); }

  T* object_ = nullptr;
};

using Ref = Owned<PyObject>;

// Takes over the result of a C API call, which is null if that call raised.
inline Ref steal(PyObject* result) {
  if (!result) [[unlikely]]
    throw PythonError{};
  return Ref::adopt(result);
}

// Passes on the result of a C API call that is negative if it raised.
inline int succeeded(int status) {
  if (status < 0) throw PythonError{};
  return status;
}

template <class T>
Owned<T> downcast(Ref object) {
  return Owned<T>::adopt(static_cast<T*>(object.release()));
}

// Sets a variable until the end of the scope.
template <class T>
class Scoped {
 public:
  Scoped(T& variable, std::type_identity_t<T> value)
      : variable_(variable), before_(std::exchange(variable, value)) {}
  Scoped(const Scoped&) = delete;
  ~Scoped() { variable_ = before_; }

 private:
  T& variable_;
  T before_;
};

}  // namespace backlit
