// Included for the device's view of a source. As an option it would spoil the precompiled prelude.
#define __CUDA_ARCH__ 800
