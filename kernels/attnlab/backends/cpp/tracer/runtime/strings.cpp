// libc++ keeps some of std::string's members in its own library, where they would give a block of
// the tracer's heap to the real free. Linked into a kernel, they use replacements.cpp as it does.
#define _LIBCPP_DISABLE_VISIBILITY_ANNOTATIONS
#include <string>

#ifdef _LIBCPP_VERSION
template class std::basic_string<char>;
#endif
