// prints: starting
#include <cstdio>
#include <stdexcept>
int main() {
  puts("starting");
  fflush(stdout);
  throw std::runtime_error("to do");
}
