// Fused multiply-adds where nvcc would make them. emulator/contraction.py turns `a * b + c` into
// `a * Fuse() * b + c`. For floats that puts off the product, and for any other type it does
// nothing.
#pragma once

#include "language.h"

namespace attnlab_cuda {

struct Fuse {};

template <class Real>
struct Product {
  Real a, b;

  EMULATED constexpr operator Real() const { return a * b; }
  EMULATED constexpr Product operator-() const { return {-a, b}; }

  template <class Addend>
  EMULATED constexpr auto plus(Addend c) const {
    if constexpr (!std::is_same_v<decltype(a + c), Real>) {
      return a * b + c;
    } else if (__builtin_is_constant_evaluated()) {
      return a * b + c;
    } else {
      return Real(sizeof a == 4 ? __builtin_fmaf(a, b, c) : __builtin_fma(a, b, c));
    }
  }
};

template <class A>
struct Factor {
  A a;

  template <class B>
  EMULATED constexpr auto operator*(B b) const {
    using Result = decltype(a * b);
    if constexpr (std::is_floating_point_v<Result> && std::is_arithmetic_v<A> &&
                  std::is_arithmetic_v<B>) {
      return Product<Result>{Result(a), Result(b)};
    } else {
      return a * b;
    }
  }
};

template <class A>
EMULATED constexpr Factor<A> operator*(A a, Fuse) {
  return {a};
}

template <class R, class C>
EMULATED constexpr auto operator+(Product<R> p, C c) {
  return p.plus(c);
}
template <class R, class C>
EMULATED constexpr auto operator+(C c, Product<R> p) {
  return p.plus(c);
}
template <class R, class C>
EMULATED constexpr auto operator-(Product<R> p, C c) {
  return -(-p).plus(c);
}
template <class R, class C>
EMULATED constexpr auto operator-(C c, Product<R> p) {
  return (-p).plus(c);
}
// Of two products, the first is fused and the second is rounded.
template <class R, class S>
EMULATED constexpr auto operator+(Product<R> p, Product<S> q) {
  return p.plus(S(q));
}
template <class R, class S>
EMULATED constexpr auto operator-(Product<R> p, Product<S> q) {
  return p.plus(-S(q));
}

template <class R, class C>
EMULATED constexpr void operator+=(C& c, Product<R> p) {
  if constexpr (std::is_arithmetic_v<C>) {
    c = p.plus(c);
  } else {
    c += R(p);
  }
}
template <class R, class C>
EMULATED constexpr void operator-=(C& c, Product<R> p) {
  c += -p;
}

}  // namespace attnlab_cuda
