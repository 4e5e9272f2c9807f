// Squared differences between two arrays of float or double.
#pragma once

#include <cstdint>

namespace backlit {

template <class T>
void squared_errors(const T* a, const T* b, T* out, int64_t count);

template <class T>
T total_squared_error(const T* a, const T* b, int64_t count);

}  // namespace backlit
