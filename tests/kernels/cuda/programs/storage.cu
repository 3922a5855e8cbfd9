// The less usual places for data: variable templates, static variables and the device's heap.
#include "check.cuh"

namespace state {
template <class T, int N = 2>
__device__ T totals[N] = {1};
}

struct Shape {
  __device__ virtual int area() const = 0;
  __device__ virtual ~Shape() {}
};

struct Square : Shape {
  int side;
  __device__ Square(int side) : side(side) {}
  __device__ int area() const override { return side * side; }
};

__device__ int next_ticket() {
  static int taken = 10;
  return atomicAdd(&taken, 1);
}

__global__ void create(Shape** shapes) { shapes[threadIdx.x] = new Square(threadIdx.x); }

template <class T>
__global__ void add_up(Shape** shapes) {
  int* scratch = static_cast<int*>(malloc(2 * sizeof(int)));
  scratch[0] = shapes[threadIdx.x]->area(), scratch[1] = next_ticket();
  atomicAdd(&state::totals<T>[0], T(scratch[0])), atomicAdd(state::totals<T> + 1, T(scratch[1]));
  free(scratch);
}

__global__ void destroy(Shape** shapes) { delete shapes[threadIdx.x]; }

int main() {
  Buffer<Shape*> shapes(4);
  create<<<1, 4>>>(shapes), add_up<int><<<1, 4>>>(shapes), add_up<float><<<1, 4>>>(shapes);
  destroy<<<1, 4>>>(shapes);
  int ints[2];
  float floats[2];
  CHECK(cudaMemcpyFromSymbol(ints, state::totals<int>, sizeof ints));
  CHECK(cudaMemcpyFromSymbol(floats, state::totals<float>, sizeof floats));
  return verdict((ints[0] != 15) + (ints[1] != 46) + (floats[0] != 15) + (floats[1] != 62));
}
