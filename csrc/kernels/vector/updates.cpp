// SGD and Adam, one vector of elements at a time.
#include "kernels/updates.h"

#include "kernels/vector/each_vector.h"
#include "kernels/vector/math.h"

namespace backlit::BACKLIT_LEVEL {
namespace {

// The same elements in each of a parameter's arrays.
template <class T>
struct Elements {
  int64_t first, count;

  Vec<T> read(const void* array) const {
    return load_up_to(static_cast<const T*>(array) + first, count);
  }
  void write(void* array, Vec<T> values) const {
    store_up_to(static_cast<T*>(array) + first, values, count);
  }
};

template <class T>
void step(const SgdSettings& settings, UpdateArrays arrays, int64_t begin, int64_t end) {
  const T lr = settings.lr, momentum = settings.momentum, undamped = 1 - settings.dampening;
  const T decay = settings.weight_decay, sign = settings.maximize ? -1 : 1;
  const bool nesterov = settings.nesterov, first_step = settings.first_step;
  each_vector<T>(end - begin, [=](int64_t i, int64_t count) {
    const Elements<T> at{begin + i, count};
    const Vec<T> parameter = at.read(arrays.parameter);
    Vec<T> grad = sign * at.read(arrays.grad);
    if (decay != 0) grad += decay * parameter;
    if (arrays.average) {
      const Vec<T> velocity =
          first_step ? grad : momentum * at.read(arrays.average) + undamped * grad;
      at.write(arrays.average, velocity);
      grad = nesterov ? grad + momentum * velocity : velocity;
    }
    at.write(arrays.parameter, parameter - lr * grad);
  });
}

template <class T>
void step(const AdamSettings& settings, UpdateArrays arrays, int64_t begin, int64_t end) {
  const T gain1 = 1 - settings.beta1, beta2 = settings.beta2, gain2 = 1 - settings.beta2;
  const T step_size = settings.lr / settings.correction1, eps = settings.eps;
  const T root_correction = 1 / __builtin_sqrt(settings.correction2);
  const T decay = settings.decoupled ? 0 : settings.weight_decay;
  const T shrink = settings.decoupled ? 1 - settings.lr * settings.weight_decay : 1;
  const T sign = settings.maximize ? -1 : 1;
  each_vector<T>(end - begin, [=](int64_t i, int64_t count) {
    const Elements<T> at{begin + i, count};
    const Vec<T> parameter = at.read(arrays.parameter), before = at.read(arrays.average);
    Vec<T> grad = sign * at.read(arrays.grad);
    if (decay != 0) grad += decay * parameter;
    // Stepping from the nearer end keeps the average exact when beta1 is 0.
    const Vec<T> average =
        gain1 < T(0.5) ? before + gain1 * (grad - before) : grad - (1 - gain1) * (grad - before);
    Vec<T> square = beta2 * at.read(arrays.square_average) + gain2 * grad * grad;
    at.write(arrays.average, average);
    at.write(arrays.square_average, square);
    if (arrays.max_square_average) {
      square = maximum(at.read(arrays.max_square_average), square);
      at.write(arrays.max_square_average, square);
    }
    at.write(arrays.parameter,
             shrink * parameter - step_size * average / (sqrt(square) * root_correction + eps));
  });
}

}  // namespace

template <class T, class Settings>
void update(const Settings& settings, UpdateArrays arrays, int64_t begin, int64_t end) {
  step<T>(settings, arrays, begin, end);
}

template void update<float>(const SgdSettings&, UpdateArrays, int64_t, int64_t);
template void update<double>(const SgdSettings&, UpdateArrays, int64_t, int64_t);
template void update<float>(const AdamSettings&, UpdateArrays, int64_t, int64_t);
template void update<double>(const AdamSettings&, UpdateArrays, int64_t, int64_t);

}  // namespace backlit::BACKLIT_LEVEL
