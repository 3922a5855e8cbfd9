// Where each sequence of a batch lies, and which of its keys each of its queries sees.
#include <attnlab/narrow.h>

// BEGIN SOLUTION
struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

// The causal mask and the sliding window. Neither end of a query's keys ever moves back.
struct Band {
  int64_t Lk, diagonal, window;

  Range keys_of(int64_t i) const {
    const int64_t end = std::clamp<int64_t>(i + diagonal + 1, 0, Lk);
    return {std::max<int64_t>(end - window, 0), end};
  }

  // The queries that see any of those keys. Either end may lie outside the sequence.
  Range queries_of(Range keys) const {
    const bool stays_in_sight = keys.end + window > Lk;
    return {keys.begin - diagonal, stays_in_sight ? INT64_MAX : keys.end - 1 + window - diagonal};
  }
};

struct Sequence {
  int64_t b, q0, Lq, k0, Lk;  // in a paged cache, k0 is a position in the list of pages
  Band band;
};

// A dense batch has no table. A packed one has a row of q0, Lq, k0 and Lk for each sequence, and
// its tensors have a batch size of 1. A window of 0 is none.
struct Batch {
  View2<const int64_t> table;
  int64_t B, Lq, Lk;
  Causal causal;
  int64_t window;

  int64_t size() const { return table.data ? table.shape[0] : B; }

  Sequence operator[](int64_t n) const {
    Sequence s = table.data ? Sequence{0, table(n, 0), table(n, 1), table(n, 2), table(n, 3)}
                            : Sequence{n, 0, Lq, 0, Lk};
    const int64_t diagonal = causal == Causal::none       ? s.Lk
                             : causal == Causal::top_left ? 0
                                                          : s.Lk - s.Lq;
    s.band = {s.Lk, diagonal, window ? std::min(window, s.Lk) : s.Lk};
    return s;
  }
};

// `count` positions along an axis, from `first` on. A view with no data has no strides either.
template <class T, int Rank>
ATTNLAB_INLINE View<T, Rank> narrowed(View<T, Rank> all, int axis, int64_t first, int64_t count) {
  all.data += first * all.stride[axis];
  all.shape[axis] = count;
  return all;
}

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t vectors_for(int64_t size) { return ceil_div(size, vec::width); }

// The elements of a row from `first` on, and zeros beyond its end.
template <class T>
ATTNLAB_INLINE Vec load_padded(View1<const T> row, int64_t first) {
  if (row.stride[0] == 1 && first + vec::width <= row.shape[0]) return vec::load(row.data + first);
  Vec lanes = {};
  for (int n = 0; n < vec::width && first + n < row.shape[0]; ++n) lanes[n] = row(first + n);
  return lanes;
}

inline void refuse_sizes_that_would_wrap(int64_t D, int64_t Dv) {
  if (std::max(D, Dv) > int64_t{1} << 40) throw std::bad_alloc();
}
// END SOLUTION
