// The class `Node`, which every `grad_fn` is an instance of. `autograd.graph` completes it.
#include "autograd/engine.h"
#include "dispatch/thread_state.h"
#include "python/properties.h"
#include "python/slots.h"

namespace backlit {
namespace {

Ref edges_of(Node& node) {
  SmallVector<Ref, 4> pairs;
  for (const Edge& edge : node.edges) pairs.push_back(tuple_of(edge.node, edge.index));
  return box(pairs);
}

Ref next_functions(Node& node) { return node.shown_edges ? node.shown_edges : edges_of(node); }

Ref variable_of(Node& node) {
  if (node.kind != Node::Kind::accumulator)
    fail_as(PyExc_AttributeError, "'", Py_TYPE(&node)->tp_name,
            "' object has no attribute 'variable'");
  return node.subject;
}

Ref described(const OutputInfo& info) {
  return tuple_of(info.shape, info.dtype, device_object(info.device));
}

Ref outputs_of(Node& node) {
  SmallVector<Ref, 2> infos;
  for (const OutputInfo& info : node.outputs) infos.push_back(described(info));
  return box(infos);
}

// For loops over a graph, since a node such as `unbind`'s may have any number of outputs.
Ref output_of(Node& node, PyObject* position) {
  const int64_t index = PyLong_AsLong(position);
  if (index < 0 || index >= node.outputs.size()) fail_as(PyExc_IndexError, "no such output");
  return described(node.outputs[index]);
}

Ref peek_saved(Node& node) {
  SmallVector<Ref, 4> values;
  for (const Saved& saved : node.saved) values.push_back(saved.peek());
  return box(values);
}

Saved& saved_at(Node& node, PyObject* slot) {
  const int64_t index = PyLong_AsLong(slot);
  if (index < 0 || index >= node.saved.size()) fail_as(PyExc_IndexError, "no such saved value");
  return node.saved[index];
}

// With the pack hook that is set.
Ref pack_saved(Node& node, PyObject* slot) {
  if (!thread_state.pack) fail("there is no pack hook");
  const NoGrad no_grad;
  saved_at(node, slot).pack_now(node);
  node.show_to_collector();
  return nullptr;
}

Ref unpack_saved(Node& node, PyObject* slot) {
  if (slot != Py_None) {
    const Scoped with_history(thread_state.grad_enabled, true);
    return saved_at(node, slot).unpack(node);
  }
  SmallVector<Ref, 4> values;
  for (const Saved& saved : node.saved) values.push_back(saved.unpack(node));
  return box(values);
}

Ref apply(Node& node, PyObject* given) {
  Gradients grads = unbox_gradients(given, node.outputs.size());
  return box(
      node.apply(grads, Pass::current() ? Pass::current()->needed_by(node) : node.connected()));
}

void set_hooks(Node& node, PyObject* hooks) {
  node.hooks = unless_none(hooks);
  node.show_to_collector();
}

PyObject* construct(PyTypeObject* type, PyObject*, PyObject*) {
  return guarded([&] {
    NodeRef node = new_node(type, Node::Kind::python);
    node->origin = Origin::here(nullptr, Reason::tracked);
    return node;
  });
}

#define GET(expression) [](Node& n) { return expression; }

PyGetSetDef properties[] = {
    property<Node, next_functions>("next_functions", "For each input: its node and output number."),
    property<Node, variable_of>("variable", "The leaf whose `.grad` an AccumulateGrad fills."),
    property<Node, edges_of>("_edges"),
    property<Node, outputs_of>("_outputs"),
    property<Node, GET(int64_t{n.outputs.size()})>("_output_count"),
    property<Node, GET(n.op)>("_operator"),
    property<Node, GET(n.kind == Node::Kind::copy_slices ? n.subject : nullptr)>("_wrapped"),
    property<Node, GET(n.origin.to_python())>("_origin"),
    property<Node, GET(n.freed_by.code ? n.freed_by.to_python() : nullptr)>("_freed_by"),
    property<Node, GET(n.hooks), set_hooks>("_hooks"),
    {},
};

constexpr char kGrads[] = "grads", kSlot[] = "slot", kIndex[] = "index";

PyMethodDef methods[] = {
    query<Node, GET(steal(PyLong_FromUnsignedLongLong(n.sequence)))>("_sequence_nr"),
    query<Node, peek_saved>("_peek"),
    method<Node, pack_saved, kSlot>("_pack"),
    method<Node, unpack_saved, kSlot>("_unpack"),
    method<Node, output_of, kIndex>("_output"),
    method<Node, apply, kGrads>("_apply"),
    {},
};

PyMemberDef members[] = {
    {"__weaklistoffset__", T_PYSSIZET, offsetof(Node, weak_references), READONLY},
    {},
};

}  // namespace

PyTypeObject* make_node_type() {
  PyType_Slot slots[] = {
      slot(Py_tp_doc, const_cast<char*>("One recorded operation: what `grad_fn` gives.")),
      slot(Py_tp_new, construct),
      slot(Py_tp_dealloc, destroy_node),
      slot(Py_tp_traverse, traverse_node),
      slot(Py_tp_clear, clear_node),
      slot(Py_tp_getset, properties),
      slot(Py_tp_methods, methods),
      slot(Py_tp_members, members),
      {},
  };
  return make_type("backlit.autograd.graph.Node", sizeof(Node),
                   Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots);
}

}  // namespace backlit
