#pragma once

#define CUDA_VERSION 13000

#include "cuda_runtime.h"
