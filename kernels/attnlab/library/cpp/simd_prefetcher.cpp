// Asks memory for what the next tile needs, a line at a time, from the products' inner loops.
// In bursts, the requests would stall the arithmetic and then leave memory idle.
#include "simd_sequences"

// BEGIN SOLUTION
// Walks through a list of lines at a steady rate. It is small, so that a loop keeps it in
// registers.
struct Prefetch {
  static constexpr int kFraction = 20;  // bits of the position
  const void* const* lines;
  uint64_t position, rate;

  // Into L2, which can wait for several times as many lines at once as L1.
  ATTNLAB_INLINE void tick() {
    __builtin_prefetch(lines[position >> kFraction], 0, 2);
    position += rate;
  }
};

struct NoPrefetch {
  NoPrefetch take(int64_t) { return {}; }
  void tick() {}
};

class Prefetcher {
 public:
  Prefetcher() { lines_[0] = lines_; }

  void clear() { size_ = position_ = 0; }

  // Adds `count` rows of each of two tensors, as far as there is room. Memory is at its fastest
  // with several streams, so the list follows each quarter of both at once.
  template <class T>
  void add(const T* const* a, const T* const* b, int64_t count, int64_t bytes) {
    const int64_t quarter = ceil_div(count, 4), each = std::min(ceil_div(bytes, 64), kLinesOfARow);
    const void** to = lines_ + size_;
    for (int64_t j = 0; j < quarter && to + 8 * each <= lines_ + kMostLines; ++j) {
      const char* rows[8];
      for (int s = 0; s < 4; ++s) {
        const int64_t row = std::min(j + s * quarter, count - 1);
        rows[2 * s] = reinterpret_cast<const char*>(a[row]);
        rows[2 * s + 1] = reinterpret_cast<const char*>(b[row]);
      }
      for (int64_t line = 0; line < each; ++line) {
        for (const char* row : rows) *to++ = row + 64 * line;
      }
    }
    size_ = to - lines_;
  }

  void spread_over(int64_t ticks) {
    rate_ = std::min<uint64_t>(end() / std::max<int64_t>(ticks, 1), 1 << Prefetch::kFraction);
  }

  // For a loop of that many ticks. At the end of the list it stands still.
  ATTNLAB_INLINE Prefetch take(int64_t ticks) {
    if (position_ + ticks * rate_ > end()) return {lines_, 0, 0};
    return {lines_, std::exchange(position_, position_ + ticks * rate_), rate_};
  }

 private:
  static constexpr int64_t kMostLines = 4096;
  static constexpr int64_t kLinesOfARow = 16;  // the processor's own prefetcher follows the rest

  uint64_t end() const { return size_ << Prefetch::kFraction; }

  const void* lines_[kMostLines];
  uint64_t size_ = 0, position_ = 0, rate_ = 0;
};
// END SOLUTION
