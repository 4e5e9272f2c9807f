#include "fusion/group.h"

#include <unordered_map>

#include "fusion/launch.h"
#include "fusion/trace.h"
#include "kernels/scratch.h"
#include "kernels/thread_pool.h"
#include "tensor/scalar.h"

namespace backlit {
namespace {

// Below this, operands stay in the cache anyway, and deferring only costs.
constexpr int64_t kLeastElements = 32768;
constexpr size_t kMostSteps = 48;
constexpr int64_t kBlockElements = 1024, kBlockBytes = kBlockElements * sizeof(double);

struct Held {
  Shared<Storage> storage;
  bool is_result;  // Of the group; it has no memory until that runs.
};

struct Deferred {
  Group group;
  std::vector<Held> held;
  const ThreadState* thread = nullptr;
  Trace* trace = nullptr;

  const Held* find(const Storage* storage) const {
    const auto found =
        std::ranges::find(held, storage, [](const Held& each) { return &*each.storage; });
    return found == held.end() ? nullptr : &*found;
  }
};

Deferred& deferred = *new Deferred;

// Whether each element of the step reads only the same element of the group's results.
bool lines_up(const PointwiseStep& step) {
  return std::ranges::all_of(step.operands, [&](const PointwiseStep::Operand& operand) {
    const Held* held = deferred.find(operand.storage);
    return !held || !held->is_result ||
           (operand.offset == 0 && operand.column_step * step.columns == operand.storage->bytes);
  });
}

// Gives each result that only the group holds a block, reusing those whose last reader has run.
void assign_blocks(Group& group, const std::vector<Held>& held) {
  std::unordered_map<const Storage*, size_t> last_use;
  for (const Held& each : held)
    if (each.is_result && each.storage->references == 1) last_use[each.storage] = 0;
  for (size_t i = 0; i < group.steps.size(); ++i)
    for (const auto& operand : group.steps[i].operands)
      if (last_use.contains(operand.storage)) last_use[operand.storage] = i;

  std::unordered_map<const Storage*, int> block_of;
  std::vector<int> spare;
  for (size_t i = 0; i < group.steps.size(); ++i) {
    const auto& operands = group.steps[i].operands;
    if (last_use.contains(operands[0].storage) && !block_of.contains(operands[0].storage)) {
      if (spare.empty()) spare.push_back(group.block_count++);
      block_of[operands[0].storage] = spare.back();
      spare.pop_back();
    }
    auto& blocks = group.blocks.emplace_back();
    for (const auto& operand : operands)
      blocks.push_back(block_of.contains(operand.storage) ? block_of[operand.storage] : -1);
    for (const auto& operand : operands)
      if (block_of.contains(operand.storage) && last_use[operand.storage] == i)
        spare.push_back(block_of.extract(operand.storage).mapped());
  }
}

void swap_memory(Storage& a, Storage& b) {
  std::swap(a.data, b.data);
  std::swap(a.owner, b.owner);
}

// Tells the device's backend, for each operand, one of: ("number", value), ("block", number),
// ("one", address) and ("all", address); and its dtype.
void run_on_device(const Group& group) {
  SmallVector<Ref, 8> steps;
  for (size_t i = 0; i < group.steps.size(); ++i) {
    SmallVector<Ref, 4> operands;
    for (const auto& operand : group.steps[i].operands) {
      const int block = group.blocks[i][operands.size()];
      const Ref value = !operand.storage ? load_number(operand.number, operand.type)
                        : block >= 0     ? box(block)
                                         : box(reinterpret_cast<intptr_t>(operand.data()));
      const char* kind = !operand.storage    ? "number"
                         : block >= 0        ? "block"
                         : operand.repeats() ? "one"
                                             : "all";
      operands.push_back(tuple_of(kind, value, operand.type));
    }
    steps.push_back(tuple_of(group.operators[i], operands));
  }
  const Eagerly eagerly;
  hook("compute_group", group.device, group.numel, steps);
}

}  // namespace

void Group::run() const {
  if (device) return run_on_device(*this);
  struct Call {
    Loop loop;
    int count;
    unsigned repeats = 0;
    char* data[kMaxOperands];
    int64_t steps[kMaxOperands] = {};
  };
  const int64_t block_total = (numel + kBlockElements - 1) / kBlockElements;
  parallel_for(block_total, 16, [&](int64_t begin, int64_t end) {
    const Scratch<char> scratch(block_count * kBlockBytes);
    const Scratch<char> repeated(steps.size() * kMaxOperands * kRepeatBytes);
    SmallVector<Call, kMostSteps> calls;
    for (const PointwiseStep& step : steps) {
      const int at = calls.size();
      Call& call = calls.emplace_back(Call{step.loop, step.operands.size()});
      for (int i = 0; i < call.count; ++i) {
        const auto& operand = step.operands[i];
        if (blocks[at][i] >= 0) {
          call.data[i] = scratch + blocks[at][i] * kBlockBytes;
        } else if (operand.repeats()) {
          char* buffer = repeated + (at * kMaxOperands + i) * kRepeatBytes;
          call.data[i] = repeat_element(buffer, operand.data(), item_size(operand.type));
          call.repeats |= 1u << i;
        } else {
          call.steps[i] = operand.column_step * kBlockElements;
          call.data[i] = operand.data() + begin * call.steps[i];
        }
      }
    }
    for (int64_t block = begin; block < end; ++block) {
      for (Call& call : calls) {
        call.loop(call.data, call.repeats,
                  std::min(kBlockElements, numel - block * kBlockElements));
        for (int i = 0; i < call.count; ++i) call.data[i] += call.steps[i];
      }
    }
  });
}

bool defer(const Operator& op, Args args, Tensor& out) {
  if (out.numel < kLeastElements || !(out.storage->data || out.storage->awaited)) return false;
  const PointwiseStep step(op, args, out);
  // Integer loops can fail on values, and memory that NumPy sees can change at any moment.
  const auto unfit = [&](const PointwiseStep::Operand& operand) {
    return (operand.type != DType::boolean && !is_floating(operand.type)) ||
           (operand.storage &&
            (operand.storage->shared || operand.storage->device != out.device()));
  };
  if (!step.direct || std::ranges::any_of(step.operands, unfit)) return false;
  if (deferred.thread != &thread_state || deferred.group.numel != out.numel ||
      deferred.group.device != out.device() || deferred.group.steps.size() == kMostSteps ||
      !lines_up(step))
    run_deferred();
  if (const Held* target = deferred.find(out.storage); op.mutates && !(target && target->is_result))
    return false;

  deferred.thread = &thread_state;
  deferred.trace = thread_state.trace;
  deferred.group.numel = out.numel;
  deferred.group.device = out.device();
  deferred.group.steps.push_back(step);
  deferred.group.operators.push_back(&op);
  if (deferred.trace) deferred.trace->note_tensors(op, args);
  for (const auto& operand : step.operands) {
    if (!operand.storage || operand.storage->awaited) continue;
    operand.storage->awaited = true;
    deferred.held.push_back({operand.storage, operand.storage == out.storage});
  }
  if (!op.mutates) {
    Storage released;
    released.bytes = out.storage->bytes;
    swap_memory(*out.storage, released);
  }
  return true;
}

void run_deferred() {
  if (deferred.held.empty()) return;
  // If this throws, the group is still whole, and the next use of it tries again.
  for (const Held& held : deferred.held)
    if (held.is_result && held.storage->references > 1 && !held.storage->data)
      swap_memory(*held.storage, *new_storage(held.storage->bytes, held.storage->device));
  Deferred ready = std::exchange(deferred, {});
  for (const Held& held : ready.held) held.storage->awaited = false;
  assign_blocks(ready.group, ready.held);
  // The GIL is kept, or another thread could read a result before it is there.
  ready.group.run();
  if (!ready.trace) return;
  for (const Held& held : ready.held)
    if (held.is_result && held.storage->data) ready.trace->note_result(*held.storage);
  ready.trace->add_group(std::move(ready.group));
}

}  // namespace backlit
