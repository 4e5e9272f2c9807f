// The classes of operators: `Operator` is one overload, and `Function` a public name.
#include "dispatch/call.h"
#include "dispatch/parser.h"
#include "dispatch/registry.h"
#include "python/properties.h"
#include "python/slots.h"

namespace backlit {
namespace {

PyObject* record(PyObject* self, PyObject* arguments) {
  return guarded([&] {
    const Operator& op = *static_cast<Operator*>(self);
    PyObject *args, *kernel;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyTuple_Type, &args, &kernel)) throw PythonError{};
    ParsedCall call;
    if (!call.parse_all(op, {items_of(args).data(), static_cast<int>(items_of(args).size())}))
      fail_as(PyExc_TypeError, "these arguments do not fit ", op.name);
    return run_recorded(op, call.args(), kernel);
  });
}

Ref overloads_of(Function& function) {
  const auto& overloads = function.overloads;
  return box(
      SmallVector<const Operator*, 4>(overloads.data(), overloads.data() + overloads.size()));
}

// A Function as an attribute of Tensor. A Function itself must not bind, or `act = backlit.relu`
// in a class body would take `self`.
struct Method : PyObject {
  vectorcallfunc vectorcall;
  PyObject* function;
};

PyObject* call_as_method(PyObject* self, PyObject* const* args, size_t count, PyObject* keywords) {
  return guarded([&] {
    auto* function = static_cast<Function*>(static_cast<Method*>(self)->function);
    Ref result = try_call(*function, args, PyVectorcall_NARGS(count), keywords);
    return result ? result : steal(call_from_python(function, args, count, keywords));
  });
}

PyObject* attribute_of_function(PyObject* self, PyObject* name) {
  return PyObject_GetAttr(static_cast<Method*>(self)->function, name);
}

PyObject* describe_operator(PyObject* self) {
  return PyUnicode_FromFormat("<operator %s>", static_cast<Operator*>(self)->name.c_str());
}

PyObject* describe_function(PyObject* self) {
  return PyUnicode_FromFormat("<built-in function %s>", static_cast<Function*>(self)->name.c_str());
}

}  // namespace

PyTypeObject* make_operator_type() {
  static PyGetSetDef properties[] = {
      property<Operator, [](Operator& op) { return op.name.c_str(); }>("name"),
      property<Operator, [](Operator& op) { return op.entry; }>("entry"),
      property<Operator, [](Operator& op) { return op.mutates; }>("mutates"),
      property<Operator, [](Operator& op) { return op.functional; }>("functional"),
      {},
  };
  static PyMethodDef methods[] = {{"record", record, METH_VARARGS}, {}};
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Operator, vectorcall), READONLY}, {}};
  PyType_Slot slots[] = {slot(Py_tp_call, PyVectorcall_Call), slot(Py_tp_repr, describe_operator),
                         slot(Py_tp_getset, properties),      slot(Py_tp_methods, methods),
                         slot(Py_tp_members, members),        {}};
  return make_type("backlit._core.Operator", sizeof(Operator), kCallable, slots);
}

Ref make_method(PyObject* function) {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Method, vectorcall), READONLY}, {}};
  static PyType_Slot slots[] = {slot(Py_tp_call, PyVectorcall_Call),
                                slot(Py_tp_descr_get, bind_to_instance),
                                slot(Py_tp_getattro, attribute_of_function),
                                slot(Py_tp_members, members),
                                {}};
  static PyTypeObject* const type = make_type("backlit._core.Method", sizeof(Method),
                                              kCallable | Py_TPFLAGS_METHOD_DESCRIPTOR, slots);
  if (Py_TYPE(function) != function_type) fail_as(PyExc_TypeError, "a method must be a Function");
  Owned<Method> method = downcast<Method>(steal(type->tp_alloc(type, 0)));
  method->vectorcall = call_as_method;
  method->function = function;
  return method;
}

PyTypeObject* make_function_type() {
  static PyGetSetDef properties[] = {
      property<Function, overloads_of>("overloads"),
      property<Function, [](Function& function) { return function.name.c_str(); }>("key"),
      property<Function, [](Function& function) { return hook("documentation", function); }>(
          "__doc__"),
      property<Function, [](Function& function) { return hook("signature_of", function); }>(
          "__signature__"),
      {"__dict__", PyObject_GenericGetDict},
      {},
  };
  static PyMethodDef methods[] = {
      query<Function, [](Function& function) { return hook("reduce_function", function); }>(
          "__reduce__"),
      {}};
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Function, vectorcall), READONLY},
      {"__dictoffset__", T_PYSSIZET, offsetof(Function, attributes), READONLY},
      {}};
  PyType_Slot slots[] = {slot(Py_tp_call, PyVectorcall_Call), slot(Py_tp_repr, describe_function),
                         slot(Py_tp_getset, properties),      slot(Py_tp_methods, methods),
                         slot(Py_tp_members, members),        {}};
  return make_type("backlit._core.Function", sizeof(Function), kCallable, slots);
}

}  // namespace backlit
