// One group of heads in one sequence: what the forward pass's two kernels have in common.
#include "simd_sequences"
#include "simd_team"

// BEGIN SOLUTION
// The rows of k or of v for one KV head. Without a table, they are all in the first page.
template <class T>
struct Rows {
  View3<const T> pages;  // [P, page, size]
  const int64_t* table;

  int64_t size() const { return pages.shape[2]; }
  int64_t step() const { return pages.stride[2]; }
  int64_t bytes() const { return step() == 1 ? size() * sizeof(T) : 0; }  // that are neighbours

  Rows moved(int64_t elements) const {
    Rows other = *this;
    other.pages.data += elements;
    return other;
  }

  // Writes the address of each of those rows.
  void find(Range keys, const T** to) const {
    const int64_t page_size = pages.shape[1], pitch = pages.stride[1];
    int64_t entry = table ? keys.begin / page_size : 0, slot = keys.begin - entry * page_size;
    for (int64_t left = keys.size(); left > 0; ++entry, slot = 0) {
      const T* row = pages.data + (table ? table[entry] : 0) * pages.stride[0] + slot * pitch;
      const int64_t count = std::min(left, page_size - slot);
      for (int64_t n = 0; n < count; ++n, row += pitch) *to++ = row;
      left -= count;
    }
  }
};

// The heads that share a KV head. Their queries are numbered token by token, so that the whole
// group uses each tile of keys, and a few tokens can fill a vector.
template <class Q, class T>
struct Group {
  View3<const Q> q;  // [heads, Lq, D]
  Rows<T> k, v;
  View3<const float> mask;
  View3<Q> out;
  View2<float> lse;
  Band band;
  float scale;
  View1<const bool> active;  // the blocks of keys to use, if there is a block mask
  int64_t block_k;

  int64_t head(int64_t query) const { return query % q.shape[0]; }
  int64_t token(int64_t query) const { return query / q.shape[0]; }
  bool skips(int64_t j) const { return active.data && !active(j / block_k); }

  // The next run of at most `most` keys in active blocks. It is empty when `keys` has no more.
  Range first_run(Range keys, int64_t most) const {
    int64_t j = keys.begin;
    while (j < keys.end && skips(j)) j = (j / block_k + 1) * block_k;
    const int64_t limit = std::min(j + most, keys.end);
    if (!active.data || j >= limit) return {j, std::max(j, limit)};
    int64_t end = (j / block_k + 1) * block_k;
    while (end < limit && !skips(end)) end += block_k;
    return {j, std::min(end, limit)};
  }

  // Whether the mask hides all of those keys from all of those queries.
  bool hides(Range queries, Range keys) const {
    if (!mask.data) return false;
    for (int64_t query = queries.end - 1; query >= queries.begin; --query) {
      const View1<const float> row = mask[head(query)][token(query)];
      int64_t j = keys.begin;
      for (; row.stride[0] == 1 && j + vec::width <= keys.end; j += vec::width) {
        if (vec::any(vec::load(row.data + j) != -INFINITY)) return false;
      }
      for (; j < keys.end; ++j) {
        if (row(j) != -INFINITY) return false;
      }
    }
    return true;
  }
};

// One query's softmax so far, beside its running output.
struct Running {
  float max = -FLT_MAX;  // finite, so that max - max is not NaN
  float sum = 0.0f;
};

// An infinite score may be an overflow. As a NaN it reaches the output, and the query is redone.
ATTNLAB_INLINE Vec nan_if_infinite(Vec score) { return vec::fma(score, Vec{}, score); }

ATTNLAB_INLINE Vec masked(Vec score, Vec added) {
  return added == -INFINITY ? added : nan_if_infinite(score + added);
}

// For a query whose output is not finite. In double nothing overflows, and hidden keys are left out
// altogether, where a weight of 0 times their NaN would be NaN. `out` has room for a row.
template <class Q, class T>
__attribute__((noinline, cold)) void redo_in_double(const Group<Q, T>& group, int64_t query,
                                                    double* out, Worker& worker) {
  const int64_t D = group.k.size(), Dv = group.v.size();
  const int64_t h = group.head(query), i = group.token(query);
  const Range keys = group.band.keys_of(i);
  double max = -DBL_MAX, sum = 0.0;
  std::fill_n(out, Dv, 0.0);
  for (int64_t j = keys.begin; j < keys.end && !std::isnan(sum) && !worker.must_stop(); ++j) {
    const double added = group.mask.data ? group.mask(h, i, j) : 0.0f;
    if (added == -INFINITY || group.skips(j)) continue;
    const T *k_j, *v_j;
    group.k.find({j, j + 1}, &k_j);
    group.v.find({j, j + 1}, &v_j);
    double dot = 0.0;
    for (int64_t d = 0; d < D; ++d) dot += double(group.q(h, i, d)) * k_j[d * group.k.step()];
    const double score = group.scale * dot + added, new_max = std::max(max, score);
    const double rescale = std::exp(max - new_max), weight = std::exp(score - new_max);
    max = new_max;
    sum = sum * rescale + weight;
    for (int64_t d = 0; d < Dv; ++d) out[d] = out[d] * rescale + weight * v_j[d * group.v.step()];
  }
  for (int64_t d = 0; d < Dv; ++d) group.out(h, i, d) = Q(sum == 0.0 ? 0.0f : float(out[d] / sum));
  if (group.lse.data) group.lse(h, i) = max + std::log(sum);
}

// Normalises a running output into its place. `spare` has room for a row.
template <class Q, class T>
void finish_query(const Group<Q, T>& group, int64_t query, Running running, const float* out,
                  double* spare, Worker& worker) {
  const int64_t Dv = group.v.size(), h = group.head(query), i = group.token(query);
  const float inverse = running.sum == 0.0f ? 0.0f : 1.0f / running.sum;
  Q* to = group.out[h][i].data;
  IntVec not_finite = vec::broadcast(inverse) != inverse;
  for (int64_t d = 0; d < Dv; d += vec::width) {
    const Vec value = load_padded<float>({out, {Dv}, {1}}, d) * inverse;
    not_finite |= value - value != 0.0f;
    if (d + vec::width <= Dv) {
      vec::store(to + d, value);
    } else {
      for (int n = 0; d + n < Dv; ++n) to[d + n] = Q(value[n]);
    }
  }
  if (group.lse.data) group.lse(h, i) = running.max + std::log(running.sum);
  if (vec::any(not_finite)) redo_in_double(group, query, spare, worker);
}

// Some queries of a group, and some of their keys.
template <class Q, class T>
struct Job {
  Group<Q, T> group;
  Range queries, keys;
};

// Where a task that has only some of the keys leaves its queries' states.
struct Partials {
  Running* running;
  float* out;  // a row for each
};
// END SOLUTION
