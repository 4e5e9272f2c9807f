// An operator's arguments after parsing: one for each parameter, each of its declared kind.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "support/box.h"
#include "tensor/tensor.h"

namespace backlit {

std::optional<DType> parse_dtype(PyObject* value);

// Reads a tuple of ints that are known to fit.
inline Dims unbox_dims(PyObject* tuple) {
  Dims dims;
  for (PyObject* item : items_of(tuple)) dims.push_back(PyLong_AsLongLong(item));
  return dims;
}

struct Args {
  PyObject* operator[](int i) const { return items[i]; }
  bool given(int i) const { return items[i] != Py_None; }

  Tensor& tensor(int i) const { return as_tensor(items[i]); }
  // Null for None, and for a number given as an Operand.
  Tensor* optional_tensor(int i) const { return is_tensor(items[i]) ? &tensor(i) : nullptr; }
  std::span<PyObject*> tensors(int i) const { return items_of(items[i]); }
  int64_t integer(int i) const { return PyLong_AsLongLong(items[i]); }
  double real(int i) const { return PyFloat_AsDouble(items[i]); }
  bool flag(int i) const { return items[i] == Py_True; }
  Dims dims(int i) const { return given(i) ? unbox_dims(items[i]) : Dims(); }
  std::string_view text(int i) const { return PyUnicode_AsUTF8(items[i]); }
  DType dtype(int i, DType otherwise) const { return parse_dtype(items[i]).value_or(otherwise); }

  Ref to_tuple() const { return box(SmallVector<PyObject*, 8>(items, items + size)); }

  PyObject* const* items;
  int size;
};

}  // namespace backlit
