// Turns the table's entries into operators, joined with the native code that they name.
#pragma once

#include "dispatch/call.h"

namespace backlit {

extern PyTypeObject* operator_type;
extern PyTypeObject* function_type;

// An operator with no parameters or kernel yet. Operators live for ever.
Operator& new_operator(const std::string& name);

// These raise if the build has nothing of that name, which means that it is older than the table.
Kernel find_kernel(const std::string& name);
NativeRule find_rule(const std::string& name);
const Formula* find_formula(const std::string& name);

struct RegisterFormula {
  RegisterFormula(const char* name, const Formula* formula);
};

}  // namespace backlit
