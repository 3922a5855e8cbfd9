// Launches, and what the host can ask and set about a kernel.
#include "accesses.h"

using namespace emulator;

namespace {

// A stack, because a kernel's arguments may themselves come from a launch.
std::vector<Configuration> configurations;

bool fits(dim3 size, const int (&most)[3]) {
  return size.x <= unsigned(most[0]) && size.y <= unsigned(most[1]) && size.z <= unsigned(most[2]);
}
uint64_t volume(dim3 size) { return uint64_t{size.x} * size.y * size.z; }

// Why a GPU would refuse this launch, or null.
const char* refusal(Configuration launch, const Kernel& kernel) {
  const uint64_t threads = volume(launch.block);
  if (!volume(launch.grid) || !threads) return "empty";
  if (!fits(launch.block, kCard.maxThreadsDim) || threads > kMaxThreads) return "block";
  if (!fits(launch.grid, kCard.maxGridSize)) return "grid";
  if (threads > kernel.facts->max_threads) return "bounds";
  if (kernel.static_shared_bytes() > kCard.sharedMemPerBlock) return "static-shared";
  if (launch.dynamic_bytes > kernel.dynamic_shared_limit()) return "shared";
  const uint64_t resident = kernel.blocks_per_sm(threads, launch.dynamic_bytes);
  const bool is_too_many = volume(launch.grid) > resident * kCard.multiProcessorCount;
  return launch.is_cooperative && is_too_many ? "cooperative" : nullptr;
}

void resize_dynamic_shared(size_t bytes) {
  Region& region = dynamic_shared();
  region.mark(region.data, kAbsent);
  unmap(region.histories);
  region.histories = {}, region.grain = 2, region.data.size = bytes;
}

// On the host, a __device__ variable's name is only a handle. Its address there is no device
// pointer, and a kernel that follows it faults.
void check_arguments(const attnlab_cuda::Body& body) {
  for (size_t word = 0; word < body.closure_bytes / sizeof(Address); ++word) {
    Address address;
    memcpy(&address, static_cast<const Address*>(body.closure) + word, sizeof address);
    if (const Region* region = memory.at(address); region && region->is_only_a_symbol) {
      report.add_finding(finding("symbol-as-pointer")
                             .text("call", "the launch")
                             .raw("region", region->describe().str()));
      device.sticky_error = cudaErrorIllegalAddress;
    }
  }
}

template <class Use>
cudaError_t with_kernel(const void* address, Use use) {
  Kernel* kernel = find_kernel(address);
  return kernel ? use(*kernel)
                : device.refuse(cudaErrorInvalidDeviceFunction, finding("not-a-kernel"));
}

cudaError_t launch_by_address(const void* address, void** arguments, Configuration configuration) {
  return with_kernel(address, [&](const Kernel& kernel) {
    if (!kernel.facts->call) report.stop(finding("refused").text("name", "cudaLaunchKernel"));
    const cudaError_t earlier = std::exchange(device.last_error, cudaSuccess);
    configurations.push_back(configuration);
    kernel.facts->call(address, arguments);
    const cudaError_t error = device.last_error;
    if (!error) device.last_error = earlier;
    return error;
  });
}

}  // namespace

// emulator/kernel_table.py writes a row for each kernel: its address, its facts and its shared
// variables, a null, and its symbol. Another null ends the table.
void attnlab_cuda_register_kernels(const void* const* word) {
  while (*word) {
    Kernel& kernel = kernels[*word++] = {};
    kernel.facts = static_cast<const attnlab_cuda::KernelFacts*>(*word++);
    for (; *word; ++word) kernel.shared_variables.push_back(reinterpret_cast<Address>(*word));
    kernel.symbol = reinterpret_cast<const char*>(++word);
    word += strlen(kernel.symbol) / sizeof *word + 1;
  }
}

void attnlab_cuda_configure(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream,
                            bool is_cooperative) {
  configurations.push_back({grid, block, shared_bytes, stream, is_cooperative});
}

const void* attnlab_cuda_this_kernel() {
  const Address inside = reinterpret_cast<Address>(__builtin_return_address(0));
  return reinterpret_cast<const void*>(inside & -attnlab_cuda::kKernelAlignment);
}

void attnlab_cuda_run(const attnlab_cuda::Body* body) {
  if (running) launch->fault(cudaErrorLaunchFailure, finding("nested-launch"));
  if (configurations.empty()) report.stop(finding("no-configuration").text("kernel", body->name));
  const Configuration configuration = configurations.back();
  configurations.pop_back();
  if (device.admit("the launch", cudaErrorLaunchOutOfResources)) return;
  if (device.check_stream("the launch", configuration.stream)) return;

  const Kernel& kernel = *find_kernel(body->kernel);
  if (const char* why = refusal(configuration, kernel)) {
    const bool is_too_large = !strcmp(why, "cooperative");
    // CUDA 13 gives one answer for all the other reasons.
    device.refuse(is_too_large ? cudaErrorCooperativeLaunchTooLarge : cudaErrorInvalidValue,
                  finding("launch")
                      .text("why", why)
                      .text("kernel", body->name)
                      .list("grid_size", xyz(configuration.grid))
                      .list("block_size", xyz(configuration.block))
                      .add("max_threads", kernel.facts->max_threads)
                      .add("static", kernel.static_shared_bytes())
                      .add("dynamic", configuration.dynamic_bytes)
                      .add("limit", kernel.dynamic_shared_limit()));
    return;
  }
  check_arguments(*body);
  if (device.sticky_error) return;
  device.expect_given_stream("the launch", configuration.stream);
  resize_dynamic_shared(configuration.dynamic_bytes);
  const uint32_t first_tick = ordering.now() + 1;
  const auto grid = std::make_unique<Launch>(*body, configuration);
  launch = grid.get();
  launch->run();
  launch = nullptr;
  streams.add_launch(streams.enqueue(configuration.stream), first_tick, ordering.now());
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return launch_by_address(kernel, arguments, {grid, block, shared_bytes, stream});
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                                        size_t shared_bytes, cudaStream_t stream) {
  return launch_by_address(kernel, arguments, {grid, block, shared_bytes, stream, true});
}

void attnlab_cuda_note_suggestion(const void* kernel, int block_size) {
  find_kernel(kernel)->suggested_block_size = block_size;
}

cudaError_t cudaFuncSetAttribute(const void* address, cudaFuncAttribute attribute, int value) {
  return with_kernel(address, [&](Kernel& kernel) {
    if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) {
      if (value < -1 || value > 100) return device.fail(cudaErrorInvalidValue);
      return kernel.carveout = value, cudaSuccess;
    }
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
      return device.fail(cudaErrorInvalidValue);
    const size_t fixed = kernel.static_shared_bytes();
    if (value >= 0 && value + fixed <= kCard.sharedMemPerBlockOptin) {
      return kernel.raised_limit = value, cudaSuccess;
    }
    return device.refuse(cudaErrorInvalidValue,
                         finding("opt-in-limit").add("dynamic", value).add("static", fixed));
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* address) {
  return with_kernel(address, [&](Kernel& kernel) {
    report.note("no-registers");
    *attributes = {};
    attributes->sharedSizeBytes = kernel.static_shared_bytes();
    attributes->maxThreadsPerBlock = kernel.facts->max_threads;
    attributes->numRegs = kCard.regsPerMultiprocessor / kCard.maxThreadsPerMultiProcessor;
    attributes->ptxVersion = attributes->binaryVersion = 10 * kCard.major + kCard.minor;
    attributes->maxDynamicSharedSizeBytes = kernel.dynamic_shared_limit();
    attributes->preferredShmemCarveout = kernel.carveout;
    return cudaSuccess;
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* address,
                                                          int block_size, size_t dynamic_bytes) {
  if (block_size < 1) return device.fail(cudaErrorInvalidValue);
  return with_kernel(address, [&](const Kernel& kernel) {
    report.note("no-registers");
    return *blocks = kernel.blocks_per_sm(block_size, dynamic_bytes), cudaSuccess;
  });
}
