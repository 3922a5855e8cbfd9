// The counts are kept in the answer's own process, so while they decide a mark its stores are
// confined to its own memory.
#pragma once

#include <dlfcn.h>
#ifdef __linux__
#include <link.h>
#endif

#include "report.h"

namespace tracer {

// For an address outside the answer's stacks, heap and tensors: whether it is in its statics or its
// thread-locals, or in those of the C and C++ libraries, as errno is.
inline bool is_within_reach(Address address) {
#ifdef __linux__
  const auto holds = [](dl_phdr_info* object, size_t, void* wanted) -> int {
    const char* name = object->dlpi_name;
    if (!strstr(name, "/kernel.so") && !strstr(name, "/libc.so") && !strstr(name, "c++.so"))
      return 0;
    for (int n = 0; n < object->dlpi_phnum; ++n) {
      const auto& segment = object->dlpi_phdr[n];
      const Range memory = {segment.p_type == PT_TLS ? Address(object->dlpi_tls_data)
                                                     : object->dlpi_addr + segment.p_vaddr,
                            segment.p_memsz};
      const bool is_data = segment.p_type == PT_TLS || segment.p_type == PT_LOAD;
      if (is_data && memory.holds(Address(wanted))) return 1;
    }
    return 0;
  };
  return dl_iterate_phdr(holds, reinterpret_cast<void*>(address));
#else
  return true;  // a class is graded on Linux
#endif
}

}  // namespace tracer
