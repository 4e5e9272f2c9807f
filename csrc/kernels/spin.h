// Waiting without sleeping, for what another thread is about to do.
#pragma once

#include <chrono>
#include <thread>

namespace backlit {

// Waking a sleeper costs tens of microseconds, so a thread stays awake across the usual gap
// between two operators. For most of that time it yields to anything else that wants the core.
// False if that time ran out.
template <class Condition>
bool spin_until(const Condition& holds) {
  using namespace std::chrono_literals;
  constexpr auto spin_time = 20us, awake_time = 500us;
  if (holds()) return true;
  const auto start = std::chrono::steady_clock::now();
  for (auto now = start; now - start < awake_time; now = std::chrono::steady_clock::now()) {
    if (now - start > spin_time) std::this_thread::yield();
    for (int i = 0; i < 32; ++i) {
      if (holds()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
  }
  return false;
}

}  // namespace backlit
