// What NVRTC declares by itself, for a host compiler; and a launch, as loops over the threads.
#define __device__
#define __global__ __attribute__((visibility("hidden")))
#define __grid_constant__
#define memcpy __builtin_memcpy

#define LIBM_1(name)               \
  extern "C" float name##f(float); \
  extern "C" double name(double);
#define LIBM_2(name)                      \
  extern "C" float name##f(float, float); \
  extern "C" double name(double, double);

// clang-format off
LIBM_1(fabs) LIBM_1(rint) LIBM_1(floor) LIBM_1(ceil) LIBM_1(trunc) LIBM_1(sqrt) LIBM_1(exp)
LIBM_1(exp2) LIBM_1(expm1) LIBM_1(log) LIBM_1(log2) LIBM_1(log10) LIBM_1(log1p) LIBM_1(sin)
LIBM_1(cos) LIBM_1(tan) LIBM_1(asin) LIBM_1(acos) LIBM_1(atan) LIBM_1(sinh) LIBM_1(cosh)
LIBM_1(tanh) LIBM_1(asinh) LIBM_1(acosh) LIBM_1(atanh) LIBM_1(erf) LIBM_1(erfc) LIBM_1(lgamma)
LIBM_2(atan2) LIBM_2(copysign) LIBM_2(fmod) LIBM_2(hypot) LIBM_2(nextafter) LIBM_2(pow)

static struct { unsigned x; } gridDim, blockDim, blockIdx, threadIdx;
// clang-format on

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }

template <class T>
void atomicAdd(T* place, T value) {
  *place += value;
}

template <class T>
void atomicMax(T* place, T value) {
  if (*place < value) *place = value;
}

template <class T>
T atomicCAS(T* place, T expected, T wanted) {
  const T found = *place;
  if (found == expected) *place = wanted;
  return found;
}

// A GPU promises no order among threads. Going backwards exposes a kernel that counts on one.
template <class Arguments>
bool simulate(void (*kernel)(Arguments), int blocks, int threads, const void* given, int size) {
  if (size != sizeof(Arguments)) return false;
  Arguments arguments;
  memcpy(&arguments, given, size);
  gridDim.x = blocks, blockDim.x = threads;
  for (blockIdx.x = blocks; blockIdx.x--;)
    for (threadIdx.x = threads; threadIdx.x--;) kernel(arguments);
  return true;
}

#define SIMULATE(name)                                                                   \
  extern "C" int simulate_##name(int blocks, int threads, const void* given, int size) { \
    return simulate(name, blocks, threads, given, size);                                 \
  }
