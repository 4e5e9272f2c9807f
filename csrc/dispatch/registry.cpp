#include "dispatch/registry.h"

#include <unordered_map>

#include "dispatch/thread_state.h"
#include "support/error.h"

namespace backlit {

constinit thread_local ThreadState thread_state;
PyTypeObject* operator_type = nullptr;
PyTypeObject* function_type = nullptr;

namespace {

// Made on first use, since static objects in other files fill it, and never destroyed.
template <class T>
std::unordered_map<std::string, T>& registered() {
  static auto& by_name = *new std::unordered_map<std::string, T>;
  return by_name;
}

template <class T>
T find(const char* what, const std::string& name) {
  const auto found = registered<T>().find(name);
  if (found == registered<T>().end())
    fail_as(PyExc_ImportError, "backlit's core has no ", what, " named ", name, "; rebuild it");
  return found->second;
}

// An object of `type` that is never freed.
template <class T>
T& make_permanent(PyTypeObject* type) {
  T* object = new T();
  PyObject_Init(object, type);
  return *object;
}

}  // namespace

RegisterKernel::RegisterKernel(const char* name, Kernel kernel) {
  registered<Kernel>()[name] = kernel;
}
RegisterRule::RegisterRule(const char* name, NativeRule rule) {
  registered<NativeRule>()[name] = rule;
}
RegisterFormula::RegisterFormula(const char* name, const Formula* formula) {
  registered<const Formula*>()[name] = formula;
}

Kernel find_kernel(const std::string& name) { return find<Kernel>("kernel", name); }
NativeRule find_rule(const std::string& name) { return find<NativeRule>("rule", name); }
const Formula* find_formula(const std::string& name) {
  return find<const Formula*>("formula", name);
}

Operator& new_operator(const std::string& name) {
  Operator& op = make_permanent<Operator>(operator_type);
  op.vectorcall = call_operator;
  op.name = name;
  return op;
}

Function& function_named(const std::string& name) {
  Function*& function = registered<Function*>()[name];
  if (!function) {
    function = &make_permanent<Function>(function_type);
    function->vectorcall = call_from_python;
    function->name = name;
  }
  return *function;
}

}  // namespace backlit
