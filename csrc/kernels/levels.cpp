// Finds the vector levels that this CPU runs, and picks one.
#include "kernels/levels.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace backlit {

Level vector_level = Level::baseline;

const char* level_name(Level level) {
  static constexpr const char* names[] = {"baseline", "avx2", "avx512"};
  return names[static_cast<int>(level)];
}

bool cpu_supports(Level level) {
#if defined(__x86_64__)
  // These also check that the operating system saves the wide registers. Every CPU with AVX2
  // has F16C, which Clang cannot ask about.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (level == Level::avx2) return avx2;
  if (level == Level::avx512) {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  }
#endif
  return level == Level::baseline;
}

void choose_vector_level() {
  const char* variable = std::getenv("BACKLIT_CPU");
  const std::string wanted = variable ? variable : "";
  std::string available;
  for (Level level : {Level::avx512, Level::avx2, Level::baseline}) {
    if (!cpu_supports(level)) continue;
    if (wanted.empty() || wanted == level_name(level)) {
      vector_level = level;
      return;
    }
    available += (available.empty() ? "" : ", ") + std::string(level_name(level));
  }
  throw std::runtime_error("BACKLIT_CPU is '" + wanted +
                           "', which is not a vector level that this CPU runs; unset it or "
                           "choose from: " +
                           available);
}

}  // namespace backlit
