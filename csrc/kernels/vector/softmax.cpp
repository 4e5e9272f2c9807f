// softmax as a few folds and maps over tiles that stay in the cache between them.
//
// Each step runs over all the lines of a tile, so that short lines overlap in the pipeline and
// share one vector logarithm or division.
#include "kernels/softmax.h"

#include "kernels/reduce.h"
#include "kernels/vector/each_vector.h"
#include "kernels/vector/exponential.h"

namespace backlit::BACKLIT_LEVEL {
namespace {

constexpr int64_t kTileLines = 256, kTileElements = 2048;

template <class T>
struct Tile {
  using V = Vec<T>;
  Lines lines;
  // One value for each line, with room to write a whole vector at the end.
  T peaks[kTileLines + lanes<T>], sums[kTileLines + lanes<T>];

  // out = function(element, line), where element(array) and line(array) read vectors.
  template <class Function>
  void map(T* out, Function function) const {
    const int64_t length = lines.length, inner = lines.inner, width = lines.width;
    const auto step = [=](int64_t at, int64_t count, auto line) {
      const auto element = [=](const T* array) { return load_up_to(array + at, count); };
      store_up_to(out + at, function(element, line), count);
    };
    for (int64_t o = 0; o < lines.outer; ++o) {
      if (inner == 1) {
        each_vector<T>(length, [=](int64_t i, int64_t count) {
          step(o * length + i, count, [=](const T* array) { return splat(array[o]); });
        });
        continue;
      }
      for (int64_t i = 0; i < length; ++i) {
        each_vector<T>(width, [=](int64_t j, int64_t count) {
          step((o * length + i) * inner + j, count,
               [=](const T* array) { return load_up_to(array + o * inner + j, count); });
        });
      }
    }
  }

  template <class Function>
  void map_sums(Function function) {
    each_vector<T>(lines.count(), [&](int64_t i, int64_t count) {
      store(sums + i, function(load_up_to(sums + i, count)));
    });
  }

  void fold(Fold how, const T* in, T* out) { fold_lines<T, T>(how, in, peaks, out, lines); }

  void forward(const T* in, T* out) {
    fold(Fold::max, in, peaks);
    map(out, [&](auto element, auto line) { return exp_of<T>(element(in) - line(peaks)); });
    fold(Fold::sum, out, sums);
    map_sums([](V sum) { return 1 / sum; });
    map(out, [&](auto element, auto line) { return element(out) * line(sums); });
  }

  void log_forward(const T* in, T* out) {
    fold(Fold::max, in, peaks);
    fold(Fold::exp_of_deviation, in, sums);
    map_sums([](V sum) { return log(sum); });
    // Adding the logarithm to a large peak first would round it away.
    map(out, [&](auto element, auto line) { return element(in) - line(peaks) - line(sums); });
  }

  void backward(const T* result, const T* grad, T* out) {
    map(out, [&](auto element, auto) { return element(grad) * element(result); });
    fold(Fold::sum, out, sums);
    map(out,
        [&](auto element, auto line) { return element(result) * (element(grad) - line(sums)); });
  }

  void log_backward(const T* result, const T* grad, T* out) {
    fold(Fold::sum, grad, sums);
    map(out, [&](auto element, auto line) {
      return element(grad) - exp_of<T>(element(result)) * line(sums);
    });
  }
};

}  // namespace

template <class T>
void softmax_lines(SoftmaxPass pass, const T* in, const T* grad, T* out, const Lines& lines) {
  const int64_t block = lines.length * lines.inner;
  // A tile spans several outer indices only if its per-line values then have no gaps.
  const int64_t fitting = std::min(kTileElements / block, kTileLines / lines.inner);
  const int64_t group = lines.width == lines.inner && fitting > 1 ? fitting : 1;
  Tile<T> tile;
  for (int64_t o = 0; o < lines.outer; o += group) {
    for (int64_t j = 0; j < lines.width; j += kTileLines) {
      tile.lines = {std::min(group, lines.outer - o), lines.length, lines.inner,
                    std::min(kTileLines, lines.width - j)};
      const int64_t at = o * block + j;
      if (pass == SoftmaxPass::forward) tile.forward(in + at, out + at);
      if (pass == SoftmaxPass::log_forward) tile.log_forward(in + at, out + at);
      if (pass == SoftmaxPass::backward) tile.backward(in + at, grad + at, out + at);
      if (pass == SoftmaxPass::log_backward) tile.log_backward(in + at, grad + at, out + at);
    }
  }
}

template void softmax_lines(SoftmaxPass, const float*, const float*, float*, const Lines&);
template void softmax_lines(SoftmaxPass, const double*, const double*, double*, const Lines&);

}  // namespace backlit::BACKLIT_LEVEL
