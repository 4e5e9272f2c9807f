// Prints this machine's peaks on N threads: float32 operations, and bytes moved, per second.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#if defined(__AVX512F__)
constexpr int lanes = 16, chains = 24;
#elif defined(__AVX2__)
constexpr int lanes = 8, chains = 12;
#elif defined(__aarch64__)
constexpr int lanes = 4, chains = 24;
#else
constexpr int lanes = 4, chains = 12;
#endif
using Vector = float __attribute__((vector_size(4 * lanes)));

constexpr long repeats = 5'000'000, elements = 32 << 20;
volatile float opaque = 0.5f;

// Independent chains of multiply-adds that never leave the registers.
void multiply_and_add() {
  const Vector factor = Vector{} + opaque;
  Vector sums[chains];
  for (auto& sum : sums) sum = Vector{} + opaque;
  for (long i = 0; i < repeats; ++i) {
#pragma GCC unroll 24
    for (auto& sum : sums) sum = sum * factor + factor;
  }
  for (auto& sum : sums) volatile float kept = sum[0];
}

template <class Work>
double least_seconds(int count, const Work& work) {
  double least = 1e9;
  for (int round = 0; round < 10; ++round) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> threads;
    for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
    for (auto& thread : threads) thread.join();
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    least = std::min(least, took.count());
  }
  return least;
}

int main(int, char** arguments) {
  const int count = std::atoi(arguments[1]);
  const double arithmetic = least_seconds(count, [](int) { multiply_and_add(); });
  std::vector<float> a(elements, 1), b(elements, 1);
  const double memory = least_seconds(count, [&](int part) {
    for (long i = elements * part / count, end = elements * (part + 1) / count; i < end; ++i)
      a[i] += b[i];
  });
  std::printf("%g %g\n", 2.0 * lanes * chains * repeats * count / arithmetic,
              12.0 * elements / memory);
}
