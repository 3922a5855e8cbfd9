#pragma once

#include <math.h>

#include "cuda_runtime.h"

using cuFloatComplex = float2;
using cuDoubleComplex = double2;
using cuComplex = cuFloatComplex;

#define EMULATED_COMPLEX(Z, Real, f)                                                        \
  EMULATED Z make_##Z(Real x, Real y) { return {x, y}; }                                    \
  EMULATED Real cuCreal##f(Z z) { return z.x; }                                             \
  EMULATED Real cuCimag##f(Z z) { return z.y; }                                             \
  EMULATED Real cuCabs##f(Z z) { return hypot##f(z.x, z.y); }                               \
  EMULATED Z cuConj##f(Z z) { return {z.x, -z.y}; }                                         \
  EMULATED Z cuCadd##f(Z a, Z b) { return {a.x + b.x, a.y + b.y}; }                         \
  EMULATED Z cuCsub##f(Z a, Z b) { return {a.x - b.x, a.y - b.y}; }                         \
  EMULATED Z cuCmul##f(Z a, Z b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; } \
  EMULATED Z cuCfma##f(Z a, Z b, Z c) { return cuCadd##f(cuCmul##f(a, b), c); }             \
  EMULATED Z cuCdiv##f(Z a, Z b) {                                                          \
    const Real size = cuCabs##f(b);                                                         \
    return cuCmul##f({a.x / size, a.y / size}, {b.x / size, -b.y / size});                  \
  }
EMULATED_COMPLEX(cuFloatComplex, float, f)
EMULATED_COMPLEX(cuDoubleComplex, double, )

EMULATED cuComplex make_cuComplex(float x, float y) { return {x, y}; }
