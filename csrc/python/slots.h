// The parts of the Tensor and Node types that live in files of their own.
#pragma once

#include <vector>

#include "tensor/tensor.h"

namespace backlit {

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

// Arithmetic, comparisons and conversions to numbers.
std::vector<PyType_Slot> number_slots();

PyObject* get_subscript(PyObject* self, PyObject* index);
int set_subscript(PyObject* self, PyObject* index, PyObject* value);

Ref to_nested_lists(const Tensor& tensor);
// `dtype` is None to infer it.
TensorRef from_nested_lists(PyObject* data, PyObject* dtype);

PyTypeObject* make_tensor_type();
PyTypeObject* make_node_type();
PyTypeObject* make_function_type();
PyTypeObject* make_operator_type();
Ref make_method(PyObject* function);

}  // namespace backlit
