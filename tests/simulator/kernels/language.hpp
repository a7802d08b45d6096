// The part of CUDA C++ that the kernels may use. Whatever needs threads to run side by side
// (shared memory, barriers, warp intrinsics) is left out, and so fails to compile.
#pragma once

#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct uint3 { unsigned x, y, z; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

extern uint3 gridDim, blockDim, blockIdx, threadIdx;

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }

inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

#define SIMULATED_ATOMIC(name, result)                  \
  template <class T, class U> T name(T* at, U value) {  \
    T old = *at, operand = value;                       \
    *at = result;                                       \
    return old;                                         \
  }

SIMULATED_ATOMIC(atomicAdd, old + operand)
SIMULATED_ATOMIC(atomicMax, max(old, operand))
SIMULATED_ATOMIC(atomicMin, min(old, operand))
SIMULATED_ATOMIC(atomicOr, old | operand)
