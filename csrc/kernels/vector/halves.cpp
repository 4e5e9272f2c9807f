// Converts between float32 and the two half types, a vector at a time.
#include "kernels/halves.h"

#include "kernels/vector/simd.h"

namespace backlit::BACKLIT_LEVEL {

#if defined(__F16C__)

namespace {

using Narrow = Packed<uint16_t, lanes<float>>;
using Bits = Vec<uint32_t>;
using Register = std::conditional_t<vector_bytes == 64, Packed<long long, 4>, Packed<long long, 2>>;

BACKLIT_INLINE Narrow to_bfloat16(Vec<float> x) {
  const Bits bits = (Bits)x, rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return __builtin_convertvector(where(x != x, Bits{} + 0x7fc0, rounded), Narrow);
}

}  // namespace

int64_t widen_halves(const uint16_t* from, float* to, int64_t count, bool brain) {
  int64_t i = 0;
  for (Register halves; i + lanes<float> <= count; i += lanes<float>) {
    std::memcpy(&halves, from + i, sizeof halves);
    store<float>(to + i, brain ? (Vec<float>)((Bits)BACKLIT_X86(cvtepu16_epi32)(halves) << 16)
                               : (Vec<float>)BACKLIT_X86(cvtph_ps)(halves));
  }
  return i;
}

int64_t narrow_to_halves(const float* from, uint16_t* to, int64_t count, bool brain) {
  int64_t i = 0;
  for (; i + lanes<float> <= count; i += lanes<float>) {
    const Vec<float> x = load(from + i);
    const Narrow halves =
        brain ? to_bfloat16(x) : (Narrow)BACKLIT_X86(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT);
    std::memcpy(to + i, &halves, sizeof halves);
  }
  return i;
}

#else

int64_t widen_halves(const uint16_t*, float*, int64_t, bool) { return 0; }
int64_t narrow_to_halves(const float*, uint16_t*, int64_t, bool) { return 0; }

#endif

}  // namespace backlit::BACKLIT_LEVEL
