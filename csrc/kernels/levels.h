// The instruction sets that vector kernels are built for, and the choice among them.
//
// Each file in kernels/vector/ is compiled once per level, inside `namespace
// backlit::BACKLIT_LEVEL`. Such a file must run no code at start-up, and must not instantiate
// templates from outside that namespace that do real work: the linker keeps one copy of those.
#pragma once

namespace backlit {

enum class Level { baseline, avx2, avx512 };

// The level in use, fixed at import.
extern Level vector_level;

// Picks the best level this CPU runs, or the one that BACKLIT_CPU names. Throws
// std::runtime_error if that one is unknown or beyond the CPU.
void choose_vector_level();
const char* level_name(Level level);
bool cpu_supports(Level level);

}  // namespace backlit

// Declares its arguments once in each level's namespace. Use inside `namespace backlit`.
#define BACKLIT_PER_LEVEL(...) \
  namespace baseline {         \
  __VA_ARGS__                  \
  }                            \
  namespace avx2 {             \
  __VA_ARGS__                  \
  }                            \
  namespace avx512 {           \
  __VA_ARGS__                  \
  }

// The build of a function or table that belongs to the level in use.
#if defined(__x86_64__)
#define BACKLIT_AT_LEVEL(...)                                                           \
  (::backlit::vector_level == ::backlit::Level::avx512 ? ::backlit::avx512::__VA_ARGS__ \
   : ::backlit::vector_level == ::backlit::Level::avx2 ? ::backlit::avx2::__VA_ARGS__   \
                                                       : ::backlit::baseline::__VA_ARGS__)
#else
#define BACKLIT_AT_LEVEL(...) (::backlit::baseline::__VA_ARGS__)
#endif
