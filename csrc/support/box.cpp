#include "support/box.h"

#include <unordered_map>

#include "support/error.h"

namespace backlit {

PyObject* dtype_objects[kDTypeCount];

namespace {
PyObject* hooks_module = nullptr;
}

void set_hooks(PyObject* module) { hooks_module = Py_NewRef(module); }

Ref find_hook(const char* name) {
  if (!hooks_module) fail("backlit._core was used before backlit had loaded");
  // Keyed by address, since names are literals: this spares making a string for each call.
  static auto& interned = *new std::unordered_map<const char*, PyObject*>;
  PyObject*& key = interned[name];
  if (!key) key = steal(PyUnicode_InternFromString(name)).release();
  return steal(PyObject_GetAttr(hooks_module, key));
}

}  // namespace backlit
