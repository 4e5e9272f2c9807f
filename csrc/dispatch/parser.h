// Matches a call's arguments to an operator's parameters.
#pragma once

#include "dispatch/operator.h"

namespace backlit {

constexpr int kMaxParameters = 32;

class ParsedCall {
 public:
  // False if the arguments do not fit this overload.
  bool parse(const Operator& op, PyObject* const* args, int count, PyObject* keywords);
  // The same for one argument to each parameter, in order, keyword-only ones too.
  bool parse_all(const Operator& op, Args given);
  Args args() const { return {items_, size_}; }

  PyObject* out = nullptr;  // What `out=` gave, unless None.
  bool saw_subclass = false;

 private:
  bool bind(const Operator& op, int i, PyObject* value);
  // These give the argument in its normal form, or null if it is not of that kind.
  PyObject* convert(Kind kind, PyObject* value);
  PyObject* to_number(PyObject* value);
  PyObject* to_integer(PyObject* value);
  PyObject* to_integers(PyObject* const* values, int64_t count);
  PyObject* to_tensors(PyObject* value, bool allow_none);
  bool accept_tensor(PyObject* value);
  PyObject* keep(Ref made);

  PyObject* items_[kMaxParameters];
  int size_ = 0;
  SmallVector<Ref, 4> made_;
};

}  // namespace backlit
