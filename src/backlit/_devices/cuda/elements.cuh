// The types of elements, casts between them, and the walk over a strided shape.
#define DEVICE __device__ inline

using Long = long long;
using Unsigned = unsigned long long;

struct Half {
  unsigned short bits;
};
struct BFloat16 {
  unsigned short bits;
};
template <class T>
struct ComplexOf {
  T re, im;
};
using Complex = ComplexOf<double>;

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;
template <class T>
constexpr bool is_complex = same<T, ComplexOf<float>> || same<T, Complex>;

// An element as a type that has arithmetic.
template <class T>
DEVICE T widen(T x) {
  return x;
}
DEVICE Complex widen(ComplexOf<float> x) { return {x.re, x.im}; }
DEVICE float widen(BFloat16 x) { return __uint_as_float(unsigned(x.bits) << 16); }

DEVICE BFloat16 to_bfloat16(float x) {
  const unsigned bits = __float_as_uint(x);
  // Rounds to the nearest, and a tie to the even one.
  return {(unsigned short)(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

#ifdef __CUDA_ARCH__
DEVICE float widen(Half x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
DEVICE Half to_half(float x) {
  Half narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
}
#else
DEVICE float widen(Half x) { return __builtin_bit_cast(_Float16, x); }
DEVICE Half to_half(float x) { return __builtin_bit_cast(Half, _Float16(x)); }
#endif

template <class To, class From>
DEVICE To cast(From element) {
  const auto x = widen(element);
  if constexpr (same<To, From>) {
    return element;
  } else if constexpr (is_complex<From>) {
    if constexpr (is_complex<To>) {
      return {decltype(To::re)(x.re), decltype(To::re)(x.im)};
    } else if constexpr (same<To, bool>) {
      return x.re != 0 || x.im != 0;
    } else {
      return cast<To>(x.re);
    }
  } else if constexpr (is_complex<To>) {
    return {decltype(To::re)(x), 0};
  } else if constexpr (same<To, Half>) {
    return to_half(x);
  } else if constexpr (same<To, BFloat16>) {
    return to_bfloat16(x);
  } else if constexpr (same<To, bool> || same<To, float> || same<To, double>) {
    return To(x);
  } else {
    // Straight to a narrow integer, a GPU would saturate where PyTorch wraps.
    return To(Long(x));
  }
}

template <class To, class From>
DEVICE void store(To& element, From value) {
  element = cast<To>(value);
}

template <class V>
DEVICE V constant(double value) {
  return cast<V>(value);
}

DEVICE Long first_position() { return Long(blockIdx.x) * blockDim.x + threadIdx.x; }
DEVICE Long thread_count() { return Long(gridDim.x) * blockDim.x; }

// Neighbouring elements, held in registers and moved by one instruction. With one element for each
// thread, too few bytes are in flight to fill the memory bus.
template <class T, int kLanes>
struct Pack {
  struct alignas(sizeof(T) * kLanes) Lanes {
    T at[kLanes];
  } lanes;
  T* place;

  // A stride of zero broadcasts one element.
  DEVICE Pack(T* place, Long stride) : place(place) {
    if (stride) {
      lanes = *reinterpret_cast<const Lanes*>(place);
    } else {
      for (T& lane : lanes.at) lane = *place;
    }
  }
  DEVICE T& operator[](int lane) { return lanes.at[lane]; }
  DEVICE void write_back() const { *reinterpret_cast<Lanes*>(place) = lanes; }
};

// A shape and each tensor's strides over it, the innermost dimension first.
template <int kTensors, int kRank>
struct Walk {
  Long count, ndim;
  struct {
    Long size, strides[kTensors];
  } dims[kRank];

  struct Place {
    Long offsets[kTensors];
  };

  // Dense tensors have one dimension here, and so need no division.
  DEVICE Place locate(Long position) const {
    Place place = {};
#pragma unroll 1
    for (int d = 0; d < ndim - 1; ++d) {
      const Long outer = Unsigned(position) / Unsigned(dims[d].size);
      const Long inner = position - outer * dims[d].size;
      for (int t = 0; t < kTensors; ++t) place.offsets[t] += inner * dims[d].strides[t];
      position = outer;
    }
    for (int t = 0; t < kTensors; ++t) place.offsets[t] += position * dims[ndim - 1].strides[t];
    return place;
  }
};
