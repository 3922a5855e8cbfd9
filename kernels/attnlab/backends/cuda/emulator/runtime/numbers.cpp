// The arithmetic that C++ lacks: 16-bit floats, directed rounding and the inverse error function.
#include <cfenv>
#include <cmath>

#include "report.h"

double attnlab_cuda_directed(const char* mode, char operation, double a, double b, double c,
                             int bytes) {
  std::fesetround(mode[1] == 'z' ? FE_TOWARDZERO : mode[1] == 'd' ? FE_DOWNWARD : FE_UPWARD);
  // Volatile, or the compiler may move the arithmetic out from between the two calls.
  const volatile double x = a, y = b, z = c;
  volatile double result = operation == '+'   ? std::fma(x, y, z)
                           : operation == '*' ? x * y
                           : operation == '/' ? x / y
                                              : std::sqrt(x);
  if (bytes == 4) result = float(result);  // rounding twice in one direction is as good as once
  std::fesetround(FE_TONEAREST);
  return result;
}

// By bisection: erfc falls from 2 to 0, and is 0 in double from 28 on.
double attnlab_cuda_erfcinv(double y) {
  if (!(y > 0 && y < 2)) return y == 0 ? INFINITY : y == 2 ? -INFINITY : NAN;
  if (y >= 1) return y == 1 ? 0 : -attnlab_cuda_erfcinv(2 - y);
  double low = 0, high = 28;
  for (int step = 0; step < 100; ++step)
    (std::erfc((low + high) / 2) > y ? low : high) = (low + high) / 2;
  return high;
}

// Rounds to a 16-bit float with this many exponent bits. "rn" is to the nearest, ties to even.
uint16_t attnlab_cuda_narrow(double value, int exponent_bits, const char* mode) {
  if (std::isnan(value)) return 0x7fff;
  const int fraction_bits = 15 - exponent_bits, bias = (1 << (exponent_bits - 1)) - 1;
  const int infinity = ((1 << exponent_bits) - 1) << fraction_bits;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isinf(value)) return sign | infinity;
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  const double exact = std::ldexp(std::fabs(value), fraction_bits - exponent);
  const bool is_inward = mode[1] == 'z' || mode[1] == (sign ? 'u' : 'd');
  const int steps = mode[1] == 'n' ? std::rint(exact)
                    : is_inward    ? std::floor(exact)
                                   : std::ceil(exact);
  // The leading 1 of `steps` carries into the exponent, as does a fraction that rounds up.
  return sign | std::min(((exponent + bias - 1) << fraction_bits) + steps, infinity - is_inward);
}

float attnlab_cuda_widen_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  float size = fraction ? NAN : INFINITY;
  if (exponent < 31)
    size = (exponent ? (fraction + 1024.0f) * (1 << (exponent - 1)) : fraction) * 0x1p-24f;
  return bits >> 15 ? -size : size;
}

float attnlab_cuda_widen_bfloat16(uint16_t bits) {
  const uint32_t wide = uint32_t{bits} << 16;
  float value;
  memcpy(&value, &wide, sizeof value);
  return value;
}
