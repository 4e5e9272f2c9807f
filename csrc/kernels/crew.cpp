#include "kernels/crew.h"

#include <algorithm>
#include <span>
#include <utility>

#include "kernels/spin.h"

namespace backlit {
namespace {

constinit thread_local Crew::Member* this_member = nullptr;

}  // namespace

void Board::post(int64_t count, RangeTask task, const void* context) {
  count_ = count;
  task_ = task;
  context_ = context;
  unfinished_ = count;
  untaken_ = count;
  while (run_piece()) {
  }
  while (!spin_until([&] { return unfinished_ == 0; })) {
  }
  if (!failed_) return;
  failed_ = false;
  std::rethrow_exception(std::exchange(error_, nullptr));
}

bool Board::run_piece() {
  // Pieces shrink, so that the last ones end close together.
  int64_t left = untaken_, size;
  do {
    if (left == 0) return false;
    size = (left + 3) / 4;
  } while (!untaken_.compare_exchange_weak(left, left - size));
  // The board cannot change until this piece is finished.
  try {
    task_(context_, count_ - left, count_ - left + size);
  } catch (...) {
    if (!failed_.exchange(true)) error_ = std::current_exception();
  }
  unfinished_ -= size;
  return true;
}

Crew::Member::Member(Crew& crew, int64_t range) : crew_(crew), board_(crew.boards_[range]) {
  this_member = this;
}

Crew::Member::~Member() {
  this_member = nullptr;
  if (has_posted_) --crew_.posting_;
}

void Crew::Member::post(int64_t count, RangeTask task, const void* context) {
  if (!has_posted_) ++crew_.posting_;
  has_posted_ = true;
  this_member = nullptr;  // A board holds one loop, so a piece cannot share its own work.
  board_.post(count, task, context);
  this_member = this;
}

void Crew::help() {
  const std::span boards(boards_, size_);
  auto open = boards.end();
  const auto has_news = [&] {
    return posting_ == 0 ||
           (open = std::ranges::find_if(boards, &Board::has_pieces)) != boards.end();
  };
  while (spin_until(has_news) && posting_ > 0 && open != boards.end()) open->run_piece();
}

void run_shared(int64_t count, RangeTask task, const void* context) {
  this_member ? this_member->post(count, task, context) : task(context, 0, count);
}

}  // namespace backlit
