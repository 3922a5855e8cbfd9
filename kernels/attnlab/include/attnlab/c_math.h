// <math.h>, without the global lerp that libstdc++ adds in C++20. Kernels often define their own.
#pragma once

#include <cmath>

#define lerp fmax  // makes its `using std::lerp` a harmless repeat
#include <math.h>
#undef lerp
