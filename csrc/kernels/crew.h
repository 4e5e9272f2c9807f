// Lets the threads of one parallel_for even out their work. Cores seldom run at one speed: some
// are slower by design, and some are shared.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

#include "kernels/thread_pool.h"

namespace backlit {

// Where one thread posts a loop, for any to take pieces of.
class alignas(128) Board {
 public:
  // Returns when every piece has run. The first exception that one throws is rethrown here.
  void post(int64_t count, RangeTask task, const void* context);
  bool has_pieces() const { return untaken_ > 0; }
  // False if none was left.
  bool run_piece();

 private:
  std::atomic<int64_t> untaken_{0}, unfinished_{0};
  int64_t count_ = 0;
  RangeTask task_ = nullptr;
  const void* context_ = nullptr;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

class Crew {
 public:
  // While it lives, this thread runs the range of that number, and may post on its board.
  class Member {
   public:
    Member(Crew& crew, int64_t range);
    Member(const Member&) = delete;
    ~Member();
    void post(int64_t count, RangeTask task, const void* context);

   private:
    Crew& crew_;
    Board& board_;
    bool has_posted_ = false;
  };

  Crew(Board* boards, int64_t size) : boards_(boards), size_(size) {}

  // Takes pieces for as long as members that post are still at work.
  void help();

 private:
  Board* const boards_;
  const int64_t size_;
  std::atomic<int> posting_{0};
};

void run_shared(int64_t count, RangeTask task, const void* context);

// Calls body(begin, end) on pieces that cover [0, count). Inside a parallel_for, threads that have
// finished their own range take some. So the result must not depend on the cuts.
template <class Body>
void share_work(int64_t count, const Body& body) {
  if (count < 2) return body(int64_t{0}, count);
  run_shared(count, range_task<Body>, &body);
}

// A parallel_for whose ranges are shared, in pieces of whole grains.
template <class Body>
void parallel_shared(int64_t count, int64_t grain, const Body& body) {
  parallel_for(count, grain, [&](int64_t first, int64_t last) {
    const int64_t grains = (last - first + grain - 1) / grain;
    share_work(grains, [&](int64_t begin, int64_t end) {
      body(first + begin * grain, end == grains ? last : first + end * grain);
    });
  });
}

}  // namespace backlit
