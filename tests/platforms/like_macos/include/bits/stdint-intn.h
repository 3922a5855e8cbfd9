// glibc's int64_t is long. Apple's is long long, so there std::min(int64_t, long) does not compile.
#pragma once
#define int64_t glibc_int64_t
#include_next <bits/stdint-intn.h>
#undef int64_t
typedef long long int64_t;
