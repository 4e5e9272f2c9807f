// Raising Python exceptions from C++. All of it needs the GIL.
#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "kernels/dtype.h"
#include "support/ref.h"
#include "support/small_vector.h"

namespace backlit {

// One piece of a message. Shapes read "[2, 3]", dtypes "Float", objects as their str().
struct Piece {
  Piece(const char* value) : text(value) {}
  Piece(std::string_view value) : text(value) {}
  Piece(const std::string& value) : text(value) {}
  Piece(std::integral auto value) : text(std::to_string(value)) {}
  Piece(double value);
  Piece(const Dims& value);
  Piece(DType value);
  Piece(PyObject* value);

  std::string text;
};

std::string join(std::initializer_list<Piece> pieces);
[[noreturn]] void raise(PyObject* type, std::initializer_list<Piece> pieces);

template <class... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void fail_as(PyObject* type, const Pieces&... pieces) {
  raise(type, {Piece(pieces)...});
}

// Raises RuntimeError, PyTorch's type for most bad input.
template <class... Pieces>
[[noreturn]] inline void fail(const Pieces&... pieces) {
  fail_as(PyExc_RuntimeError, static_cast<std::decay_t<const Pieces&>>(pieces)...);
}

// Sets the Python exception that stands for the C++ exception being handled.
void translate_exception();

// Runs the body of a C API callback: an exception becomes `failure`.
template <class Result, class Body>
Result guarded(Result failure, Body body) {
  try {
    return body();
  } catch (...) {
    translate_exception();
    return failure;
  }
}

// The same, for a callback that returns a new reference.
template <class Body>
PyObject* guarded(Body body) {
  return guarded<PyObject*>(nullptr, [&] { return Ref(body()).release(); });
}

}  // namespace backlit
