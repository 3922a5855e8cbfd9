// On a Mac, uint64_t and size_t are two types.
#pragma once
#define uint64_t glibc_uint64_t
#include_next <bits/stdint-uintn.h>
#undef uint64_t
typedef unsigned long long uint64_t;
