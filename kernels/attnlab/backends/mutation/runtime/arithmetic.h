// Reads, combines and writes values whose types are known only at run time.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "attnlab/view.h"
#include "journal.h"

namespace mutation {

inline Value integer(int64_t x) { return {kSigned, {.integer = x}}; }
inline Value real(double x) { return {kReal, {.real = x}}; }

template <class T>
T load(const void* address) {
  T x;
  memcpy(&x, address, sizeof x);
  return x;
}

inline double from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                      : exponent     ? std::ldexp(1024 + fraction, exponent - 25)
                                     : std::ldexp(fraction, -24);
  return bits >> 15 ? -size : size;
}

inline Value read(const void* address, int type) {
  const int bytes = type % 64;
  switch (type / 64) {
    case kBool:
    case kUnsigned:
    case kSigned: {
      uint64_t bits = 0;
      memcpy(&bits, address, bytes);
      const int spare = type / 64 == kSigned ? 64 - 8 * bytes : 0;
      return integer(int64_t(bits << spare) >> spare);
    }
    case kReal:
      return real(bytes == 4 ? load<float>(address) : load<double>(address));
    case kHalf:
      return real(from_half(load<uint16_t>(address)));
    case kBrain: {
      const uint32_t bits = uint32_t(load<uint16_t>(address)) << 16;
      return real(load<float>(&bits));
    }
    case kVector: {
      Value vector = {kVector, {}};
      memcpy(vector.lanes, address, sizeof vector.lanes);
      return vector;
    }
    case kPointer:
      return {kPointer, {.integer = load<int64_t>(address)}};
    default:
      return {kObject, {.integer = int64_t(address)}};
  }
}

inline double lane_of(const Value& x, int lane) {
  return x.kind == kVector ? x.lanes[lane] : x.kind == kReal ? x.real : double(x.integer);
}

// False if the type cannot hold it.
inline bool write(void* address, int type, const Value& x) {
  const int kind = type / 64, bytes = type % 64;
  if (kind == kPointer && x.kind == kPointer) return memcpy(address, &x.integer, 8);
  if (x.kind != kSigned && x.kind != kReal && !(x.kind == kVector && kind == kVector)) return false;
  if (kind == kVector || (kind == kReal && bytes == 4)) {
    for (int lane = 0; lane < bytes / 4; ++lane)
      static_cast<float*>(address)[lane] = lane_of(x, lane);
    return true;
  }
  const double number = lane_of(x, 0);
  if (kind == kReal) return memcpy(address, &number, 8);
  if (kind > kUnsigned || !(std::abs(number) < 9e18)) return false;
  const int64_t whole = kind == kBool ? number != 0 : x.kind == kReal ? int64_t(number) : x.integer;
  return memcpy(address, &whole, bytes);
}

inline bool has_nan(const Value& x) {
  const int lanes = x.kind == kVector ? kLanes : x.kind == kReal;
  for (int lane = 0; lane < lanes; ++lane) {
    if (std::isnan(lane_of(x, lane))) return true;
  }
  return false;
}

inline double on_reals(Operation operation, double a, double b) {
  // clang-format off
  switch (operation) {
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: return a / b;
    case kMin: return std::fmin(a, b);
    case kMax: return std::fmax(a, b);
    case kLess: return a < b;
    case kLessEqual: return a <= b;
    case kGreater: return a > b;
    case kGreaterEqual: return a >= b;
    case kEqual: return a == b;
    case kNotEqual: return a != b;
    case kExp: return std::exp(a);
    case kExp2: return std::exp2(a);
    case kLog: return std::log(a);
    case kSqrt: return std::sqrt(a);
    case kAbs: return std::abs(a);
    case kUnlessNan: return std::isnan(a) ? b : a;
    case kUnlessInfinite: return std::isinf(a) ? b : a;
    default: return a;
  }
  // clang-format on
}

// Of kind kNone where there is no such value, as after a division by zero.
inline Value combine(Operation operation, const Value& a, const Value& b) {
  if (operation == kCopy) return a;
  if (operation == kLookUp && b.kind == kObject) {
    const auto& table = *reinterpret_cast<const attnlab::View1<const int>*>(b.integer);
    return uint64_t(a.integer) < uint64_t(table.shape[0]) ? integer(table(a.integer)) : Value{};
  }
  if (a.kind == kNone || b.kind == kNone || a.kind >= kPointer || b.kind >= kPointer) return {};
  if (a.kind == kVector || b.kind == kVector) {
    Value result = {kVector, {}};
    for (int n = 0; n < kLanes; ++n)
      result.lanes[n] = on_reals(operation, lane_of(a, n), lane_of(b, n));
    return result;
  }
  if (a.kind == kSigned && b.kind == kSigned) {
    const int64_t x = a.integer, y = b.integer;
    if (operation >= kDivide && operation <= kCeilDivide) {
      if (y <= 0) return {};
      return integer(operation == kModulo ? x % y
                                          : x / y + (operation == kCeilDivide && x % y > 0));
    }
  }
  return real(on_reals(operation, lane_of(a, 0), lane_of(b, 0)));
}

}  // namespace mutation
