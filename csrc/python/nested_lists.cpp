// Tensors to and from nested Python lists.
#include "autograd/observer.h"
#include "fusion/trace.h"
#include "operators/prelude.h"
#include "python/slots.h"

namespace backlit {
namespace {

Ref list_from(const Tensor& tensor, const char* data, int dim) {
  if (dim == tensor.ndim()) return load_number(data, tensor.dtype);
  Ref list = steal(PyList_New(tensor.shape[dim]));
  const int64_t step = tensor.strides[dim] * item_size(tensor.dtype);
  for (int64_t i = 0; i < tensor.shape[dim]; ++i)
    PyList_SET_ITEM(list.get(), i, list_from(tensor, data + i * step, dim + 1).release());
  return list;
}

// Reads nested sequences into their shape, their dtype and a flat run of numbers and tensors.
class Reader {
 public:
  explicit Reader(PyObject* data) { read(data, 0); }

  Dims shape;
  std::optional<DType> dtype;
  std::vector<Ref> leaves;
  SmallVector<Ref, 4> tensors;  // Those among the data, whose history is left behind.

 private:
  void read(PyObject* item, int dim) {
    if (is_plain_number(item)) return add_leaf(item, number_dtype(item), dim);
    if (is_tensor(item)) {
      const Tensor& tensor = as_tensor(item);
      if (tensor.numel != 1)
        fail_as(PyExc_ValueError,
                "only one element tensors can be converted to Python scalars, but ",
                "one has shape ", tensor.shape, ". To join tensors, use stack().");
      tensors.push_back(item);
      return add_leaf(item_of(tensor), tensor.dtype, dim);
    }
    if (PyList_Check(item) || PyTuple_Check(item)) return read_sequence(item, dim);
    if (PyUnicode_Check(item) && dim && !shape_known_)
      fail_as(PyExc_ValueError, "too many dimensions 'str': a tensor cannot hold text such as ",
              item);
    // A NumPy scalar or array gives a tensor that is taken whole; another sequence gives a list.
    const Ref known = hook("nested_item", item);
    if (!is_tensor(known)) return read(known, dim);
    for (int64_t size : as_tensor(known).shape) check_length(size, dim++);
    add_leaf(known, as_tensor(known).dtype, dim);
  }

  void read_sequence(PyObject* sequence, int dim) {
    const Ref tuple = steal(PySequence_Tuple(sequence));
    check_length(PyTuple_GET_SIZE(tuple.get()), dim);
    if (PyTuple_GET_SIZE(tuple.get()) == 0) shape_known_ = true;
    for (PyObject* item : items_of(tuple)) read(item, dim + 1);
  }

  void check_length(int64_t length, int dim) {
    if (dim >= kMaxDims)
      fail_as(PyExc_ValueError, "too many dimensions: at most ", kMaxDims, " are allowed");
    if (!shape_known_) return shape.push_back(length);
    if (dim >= shape.size())
      fail_as(PyExc_TypeError, "must be real number, not a sequence, at dim ", dim, " of shape ",
              shape);
    if (length != shape[dim])
      fail_as(PyExc_ValueError, "expected sequence of length ", shape[dim], " at dim ", dim,
              " (got ", length, ")");
  }

  void add_leaf(Ref leaf, DType type, int dim) {
    if (dim != shape.size())
      fail_as(PyExc_TypeError, "not a sequence: expected one of length ", shape[dim], " at dim ",
              dim, ", but got a number");
    shape_known_ = true;
    dtype = promote_types(dtype.value_or(type), type);
    leaves.push_back(std::move(leaf));
  }

  bool shape_known_ = false;
};

}  // namespace

Ref to_nested_lists(const Tensor& tensor) {
  check_may_read_values();
  if (!tensor.on_host()) return to_nested_lists(as_tensor(hook("host_copy", tensor)));
  // An alias, since making lists can run a finaliser that changes the tensor.
  const TensorRef values = alias_of(tensor);
  return list_from(*values, values->bytes(), 0);
}

TensorRef from_nested_lists(PyObject* data, PyObject* given_dtype) {
  const Reader reader(data);
  const DType dtype = parse_dtype(given_dtype).value_or(reader.dtype.value_or(default_dtype));
  TensorRef result = empty(reader.shape, dtype);
  char* next = result->bytes();
  for (PyObject* leaf : reader.leaves) {
    if (is_tensor(leaf)) {
      const TensorRef block = packed(as_tensor(leaf), dtype);
      next = std::copy_n(block->bytes(), block->numel * item_size(dtype), next);
      continue;
    }
    if (PyComplex_CheckExact(leaf) && !is_complex(dtype))
      fail_as(PyExc_TypeError, "must be real number, not complex: ", leaf);
    if (category(dtype) == Category::integer && !(dtype == DType::int64 && PyLong_Check(leaf)))
      check_fits(leaf, dtype);
    store_number(next, dtype, leaf);
    next += item_size(dtype);
  }
  result->origin = Origin::here();
  if (thread_state.trace) thread_state.trace->add_constant(*result);
  for (PyObject* tensor : reader.tensors)
    if (as_tensor(tensor).requires_grad()) result->cut = Origin::here(nullptr, Reason::detached);
  if (!reader.tensors.empty()) tell("rewrapped", reader.tensors, result);
  return result;
}

}  // namespace backlit
