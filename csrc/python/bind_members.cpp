// Reads a module's parameters, buffers and children almost as quickly as its plain attributes.
//
// Python calls `__getattr__` only after a failed lookup has built an AttributeError, which costs
// more than a small layer's arithmetic. This looks in the same places in the same order without
// one, and caches nothing, so libraries may still edit the tables directly.
#include <array>

#include "python/bindings.h"

namespace backlit {
namespace {

std::array<PyObject*, 3> table_names;
PyObject* fallback_name;

// These two return null without an error where there is no such name.
PyObject* plain_attribute(PyObject* module, PyObject* name) {
  return _PyObject_GenericGetAttrWithDict(module, name, nullptr, /*suppress=*/1);
}

PyObject* member(PyObject* module, PyObject* name) {
  for (PyObject* table_name : table_names) {
    const Ref table = Ref::adopt(plain_attribute(module, table_name));
    if (!table || !PyDict_CheckExact(table.get())) break;  // Other mappings are left to Python.
    PyObject* found = PyDict_GetItemWithError(table, name);
    if (found || PyErr_Occurred()) return Py_XNewRef(found);
  }
  return nullptr;
}

PyObject* get_attribute(PyObject* module, PyObject* name) {
  PyObject* found = plain_attribute(module, name);
  if (!found && !PyErr_Occurred()) found = member(module, name);
  if (found || PyErr_Occurred()) return found;
  const Ref fallback = Ref::adopt(PyObject_GenericGetAttr(module, fallback_name));
  return fallback ? PyObject_CallOneArg(fallback, name) : nullptr;
}

// Python puts its own slot back if `__getattr__` is later assigned on the class or a base.
void speed_up_members(nb::type_object cls) {
  auto* type = reinterpret_cast<PyTypeObject*>(cls.ptr());
  if (!PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE)) throw nb::type_error("not a class of modules");
  type->tp_getattro = get_attribute;
  PyType_Modified(type);
}

}  // namespace

void bind_members(nb::module_& module) {
  const auto intern = [](const char* text) {
    return steal(PyUnicode_InternFromString(text)).release();
  };
  table_names = {intern("_parameters"), intern("_buffers"), intern("_modules")};
  fallback_name = intern("__getattr__");
  module.def("speed_up_members", speed_up_members);
}

}  // namespace backlit
