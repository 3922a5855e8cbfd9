// The hooks that backends/mutation/ writes into a cell. Each shows one value to the runtime, which
// may record it or change it. Only that build links the runtime, so an answer cannot call them.
#pragma once

#include "entry.h"

extern "C" {
void attnlab_mutation_start(void* journal, int64_t (*thread)());
void* attnlab_mutation_visit(int site, const volatile void* value, int type, int64_t tag);
void attnlab_mutation_locate(int site, const volatile void* place);
}

#ifdef __clang__
#define ATTNLAB_UNTRACED __attribute__((no_sanitize("kernel-address", "coverage")))
#else
#define ATTNLAB_UNTRACED __attribute__((no_sanitize("thread"), no_sanitize_coverage))
#endif

namespace attnlab_mutation {

// As backends/mutation/journal.py has them. A type's code is 64 times its kind, plus its size.
enum Kind { kNone, kBool, kSigned, kUnsigned, kReal, kVector, kPointer, kObject, kHalf, kBrain };

template <class T>
constexpr int type_code() {
  const auto code = [](Kind kind) { return kind * 64 + int(sizeof(T) % 64); };
  if constexpr (std::is_same_v<T, bool>) return code(kBool);
  if constexpr (std::is_unsigned_v<T> && sizeof(T) <= 8) return code(kUnsigned);
  if constexpr ((std::is_integral_v<T> || std::is_enum_v<T>) && sizeof(T) <= 8)
    return code(kSigned);
  if constexpr (std::is_floating_point_v<T> && sizeof(T) <= 8) return code(kReal);
  if constexpr (std::is_pointer_v<T>) return code(kPointer);
#ifndef __CUDACC__
  if constexpr (std::is_same_v<T, Vec>) return code(kVector);
#endif
  constexpr int element = attnlab::entry::element_code<T>();  // CUDA's type, or narrow.h's
  if constexpr (element == 6 || element == 8) return code(kHalf);
  if constexpr (element == 7 || element == 9) return code(kBrain);
  return kObject * 64;
}

template <class T>
constexpr int code = kObject * 64;
template <class T>
  requires(sizeof(T) > 0)
constexpr int code<T> = type_code<std::remove_cv_t<T>>();
template <class T>
constexpr int code<T* __restrict__> = code<T*>;
template <class T>
constexpr int code<T* const __restrict__> = code<T*>;

template <class T>
concept Scalar = code<std::remove_reference_t<T>> < kObject * 64;

// One object or pointer can stand for another if these have the same address.
template <class T>
inline char identity;
template <class T>
struct Bare : std::remove_cvref<T> {};
template <class T>
struct Bare<T*> : std::add_pointer<std::remove_cv_t<T>> {};
template <class T, int N>
struct Bare<attnlab::View<const T, N>> : std::type_identity<attnlab::View<T, N>> {};

#define ATTNLAB_VISIT(site, x, T)                                            \
  attnlab_mutation_visit(site, (const volatile void*)__builtin_addressof(x), \
                         code<std::remove_reference_t<T>>,                   \
                         int64_t(&identity<typename Bare<std::remove_cvref_t<T>>::type>))

// By value, since a constant has no address that a lambda or a kernel may use.
template <Scalar T>
ATTNLAB_UNTRACED constexpr T value(int site, T x) {
  if (!__builtin_is_constant_evaluated()) ATTNLAB_VISIT(site, x, T);
  return x;
}

template <class T>
ATTNLAB_UNTRACED constexpr T&& object(int site, T&& x) {
  if constexpr (!std::is_function_v<std::remove_reference_t<T>>) {
    if (!__builtin_is_constant_evaluated()) {
      return static_cast<T&&>(*static_cast<std::remove_reference_t<T>*>(ATTNLAB_VISIT(site, x, T)));
    }
  }
  return static_cast<T&&>(x);
}

template <class T>
  requires(!Scalar<T> && !std::is_array_v<std::remove_reference_t<T>>)
ATTNLAB_UNTRACED constexpr T&& value(int site, T&& x) {
  return object(site, static_cast<T&&>(x));
}

template <class T, size_t N>
ATTNLAB_UNTRACED constexpr T (&value(int site, T (&x)[N])) [N] { return object(site, x); }

// An element or a member, whose address a mutant may want to store to. The read stays traced.
template <Scalar T>
constexpr T element(int site, const T& x) {
  if (!__builtin_is_constant_evaluated()) attnlab_mutation_locate(site, &x);
  return value<std::remove_cv_t<T>>(site, x);
}

template <class T>
  requires(!Scalar<T>)
ATTNLAB_UNTRACED constexpr T&& element(int, T&& x) {
  return static_cast<T&&>(x);
}

// A variable as it comes into scope, or the left side of an assignment, before it or after it.
template <class T>
ATTNLAB_UNTRACED constexpr T&& place(int site, T&& x) {
  if (!__builtin_is_constant_evaluated()) ATTNLAB_VISIT(site, x, T);
  return static_cast<T&&>(x);
}

// A variable with no initialiser. Its floats become the NaN that marks what was never written.
template <class T>
ATTNLAB_UNTRACED constexpr void unset(int site, T& x) {
  using Element = std::remove_all_extents_t<T>;
  if constexpr (std::is_same_v<Element, float>) {
    if (__builtin_is_constant_evaluated()) return;
    for (size_t n = 0; n < sizeof(T) / 4; ++n) ((float*)&x)[n] = __builtin_nanf("0xDEAD");
  }
  if constexpr (std::is_array_v<T> && Scalar<Element>) {
    for (size_t n = 0; n < sizeof(T) / (sizeof(Element)); ++n) place(site, ((Element*)&x)[n]);
  } else {
    place(site, x);
  }
}

template <class To, class From>
constexpr void store(To&& to, const From& from) {
  if constexpr (std::is_assignable_v<To&&, const From&>) to = from;
}

// A point between statements. Only a mutant makes it true.
ATTNLAB_UNTRACED constexpr bool taken(int site) { return value(site, false); }

#ifdef __CUDACC__
// A value of one lane, which a mutant may replace by its sum or its maximum over the warp.
template <class T>
  requires(!Scalar<T>)
ATTNLAB_UNTRACED T&& reduced(int, T&& x) {
  return static_cast<T&&>(x);
}

template <Scalar T>
ATTNLAB_UNTRACED T reduced(int site, T x) {
  if constexpr (std::is_same_v<T, float>) {
    const int how = value(site, 0);
    for (int bit = 16; how && bit; bit /= 2) {
      const float other = __shfl_xor_sync(~0u, x, bit);
      x = how == 1 ? x + other : fmaxf(x, other);
    }
  }
  return x;
}
#endif

ATTNLAB_UNTRACED inline int64_t thread() {
#ifdef __CUDACC__
  if (!attnlab_cuda_on_device()) return 0;
  const attnlab_cuda::Ids& ids = attnlab_cuda_ids;
  const int64_t block = (int64_t(ids.block.z) * ids.grid_size.y + ids.block.y) * ids.grid_size.x;
  const int own = (ids.thread.z * ids.block_size.y + ids.thread.y) * ids.block_size.x;
  return (block + ids.block.x) * 1024 + own + ids.thread.x;
#else
  return omp_get_thread_num();
#endif
}

}  // namespace attnlab_mutation

ATTNLAB_EXPORT void attnlab_attach(void* journal) {
  attnlab_mutation_start(journal, attnlab_mutation::thread);
}

// A literal that has passed through a hook is no longer known to fit.
#pragma GCC diagnostic ignored "-Wnarrowing"
#pragma GCC diagnostic ignored "-Wreturn-type"  // the answer itself has passed that test
