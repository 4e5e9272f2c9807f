// Makes C API getters, setters and methods out of plain functions on a T.
#pragma once

#include "support/box.h"
#include "support/error.h"

// Only after Python.h.
#include <structmember.h>

namespace backlit {

template <class T, auto kGet>
PyObject* call_getter(PyObject* self, void*) {
  return guarded([&] { return box(kGet(*static_cast<T*>(self))); });
}

// Deleting the attribute sets it to None.
template <class T, auto kSet>
int call_setter(PyObject* self, PyObject* value, void*) {
  return guarded(-1, [&] { return kSet(*static_cast<T*>(self), value ? value : Py_None), 0; });
}

template <class T, auto kGet, auto kSet = nullptr>
constexpr PyGetSetDef property(const char* name, const char* doc = nullptr) {
  if constexpr (std::is_null_pointer_v<decltype(kSet)>) {
    return {name, call_getter<T, kGet>, nullptr, doc};
  } else {
    return {name, call_getter<T, kGet>, call_setter<T, kSet>, doc};
  }
}

// A method with no arguments.
template <class T, auto kGet>
constexpr PyMethodDef query(const char* name, const char* doc = nullptr) {
  return {name, [](PyObject* self, PyObject*) { return call_getter<T, kGet>(self, nullptr); },
          METH_NOARGS, doc};
}

// A method with one argument, which is None if it is left out. Its keyword is `kKeyword`.
template <class T, auto kRun, const char* kKeyword>
PyMethodDef method(const char* name, const char* doc = nullptr) {
  const auto run = +[](PyObject* self, PyObject* const* args, Py_ssize_t count,
                       PyObject* keywords) {
    return guarded([&] {
      if (keywords && PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, 0), kKeyword))
        fail_as(PyExc_TypeError, "got an unexpected keyword argument '",
                PyTuple_GET_ITEM(keywords, 0), "'");
      count += keywords ? PyTuple_GET_SIZE(keywords) : 0;
      if (count > 1)
        fail_as(PyExc_TypeError, "expected at most one argument, ", kKeyword, ", but got ", count);
      return box(kRun(*static_cast<T*>(self), count ? args[0] : Py_None));
    });
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(run)),
          METH_FASTCALL | METH_KEYWORDS, doc};
}

inline PyObject* unless_none(PyObject* value) { return value == Py_None ? nullptr : value; }

constexpr unsigned long kCallable =
    Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE;

inline PyObject* bind_to_instance(PyObject* self, PyObject* instance, PyObject*) {
  return instance ? PyMethod_New(self, instance) : Py_NewRef(self);
}

inline PyTypeObject* make_type(const char* name, int size, unsigned long flags,
                               PyType_Slot* slots) {
  PyType_Spec spec = {name, size, 0, static_cast<unsigned>(Py_TPFLAGS_DEFAULT | flags), slots};
  return reinterpret_cast<PyTypeObject*>(steal(PyType_FromSpec(&spec)).release());
}

}  // namespace backlit
