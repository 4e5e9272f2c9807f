// The one pool of threads that does all parallel work.
#pragma once

#include <cstdint>

namespace backlit {

int thread_count();
void set_thread_count(int count);

using RangeTask = void (*)(const void* context, int64_t begin, int64_t end);
template <class Body>
void range_task(const void* body, int64_t begin, int64_t end) {
  (*static_cast<const Body*>(body))(begin, end);
}

void run_in_parallel(int64_t count, int64_t grain, RangeTask task, const void* context);

// Calls body(begin, end) on ranges that cover [0, count), each at least `grain` long. The ranges
// depend only on the arguments and thread_count(), so results repeat bit for bit. A nested call,
// or one made while another thread has the pool, runs them all on the calling thread. The first
// exception that a range throws is rethrown here.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  if (count <= 0) return;
  if (count < 2 * grain) return body(int64_t{0}, count);
  run_in_parallel(count, grain, range_task<Body>, &body);
}

}  // namespace backlit
