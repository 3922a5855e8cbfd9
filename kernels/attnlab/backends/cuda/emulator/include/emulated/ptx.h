// Address conversions, and what emulator/ptx.py turns inline PTX into.
#pragma once

#include "language.h"

EMULATED size_t __cvta_generic_to_shared(const void* p) { return attnlab_cuda_ptx_to_shared(p); }
EMULATED void* __cvta_shared_to_generic(size_t at) { return attnlab_cuda_ptx_from_shared(at); }
EMULATED size_t __cvta_generic_to_global(const void* p) { return reinterpret_cast<size_t>(p); }
EMULATED void* __cvta_global_to_generic(size_t at) { return reinterpret_cast<void*>(at); }

namespace attnlab_cuda {

// Whether nvcc lets an operand of this type have this constraint letter.
template <char letter, class Operand, class T = std::decay_t<Operand>>
constexpr bool fits_constraint =
    letter == 'f'   ? std::is_same_v<T, float>
    : letter == 'd' ? std::is_same_v<T, double>
    : letter == 'n' ? std::is_integral_v<T> || std::is_enum_v<T>
                    : std::is_scalar_v<T> && !std::is_floating_point_v<T> &&
                          sizeof(T) == (letter == 'l'   ? 8
                                        : letter == 'r' ? 4
                                                        : 2);

}  // namespace attnlab_cuda
