// The backward pass of one tile of queries against one block of keys:
//   S = scale Q K^T    P = exp(S - lse)    dP = dO V^T    dS = P (dP - delta)
//   dV += P^T dO       dK += dS^T Q        dQ = dS K      (the caller scales Q, dK and dQ)
//
// A vector's lanes are keys, so four of the five products suit any head size. For dQ they are
// components.
#include "simd_panels"

// BEGIN SOLUTION
constexpr int kQueryTile = 144;
constexpr int kStrip = 2 * vec::width;  // the keys that the causal diagonal is followed by

inline int64_t panels_for(int64_t size) { return ceil_div(size, kPanel); }

// P = exp(S - shift - log_sum), and delta is the row term of the softmax's gradient.
struct RowTerms {
  float shift, log_sum, delta;
};

// The queries i0 to i0 + count - 1 of one head.
struct QueryTile {
  int64_t i0, count;
  View2<const float> q, d_out;  // packed
  View2<const float> mask;      // the head's [Lq, Lk], which may have no data
  const RowTerms* terms;
  Band band;

  // The rows that see any of those keys.
  Range rows_seeing(Range keys) const {
    const Range all = band.queries_of(keys);
    return {std::clamp<int64_t>(all.begin - i0, 0, count),
            std::clamp<int64_t>(all.end - i0, 0, count)};
  }

  QueryTile part(int64_t from, int64_t end) const {
    QueryTile rest = {i0 + from, end - from, q, d_out, mask, terms + from, band};
    rest.q.data += from * q.stride[0];
    rest.d_out.data += from * d_out.stride[0];
    rest.q.shape[0] = rest.d_out.shape[0] = rest.count;
    return rest;
  }
};

// Up to kPanel keys from j0 on, transposed so that each has a lane.
struct KeyPanel {
  int64_t j0, count;
  Vec *k, *dk, *v, *dv;  // [D], [D], [Dv] and [Dv] rows
};

struct KeyBlock {
  int64_t j0, count, D, Dv;
  Vec* transposed;  // the panels, one after another
  Vec* k_rows;      // for each kPanel components, `count` rows

  KeyPanel panel(int64_t p) const {
    Vec* k = transposed + p * 2 * (D + Dv) * kVectors;
    Vec* v = k + 2 * D * kVectors;
    const int64_t keys = std::min<int64_t>(kPanel, count - p * kPanel);
    return {j0 + p * kPanel, keys, k, k + D * kVectors, v, v + Dv * kVectors};
  }
};

// Calls work(n) with n = `vectors` as a constant.
template <int Vectors = kVectors, class Work>
ATTNLAB_INLINE void with_vectors(int64_t vectors, Work work) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return with_vectors<Vectors - 1>(vectors, work);
  }
  work(std::integral_constant<int, Vectors>{});
}

// A hidden pair has P = dS = 0, and 0 * NaN is NaN, so whatever they multiply is made finite. A NaN
// still reaches the pairs that see it, through the row's terms.
ATTNLAB_INLINE Vec finite_or_zero(Vec x) { return x - x == 0.0f ? x : Vec{}; }

// S for the first Vectors vectors of a panel. Says whether a pair may be hidden, with S = -inf.
template <int Vectors>
bool score(const QueryTile& tile, const KeyPanel& panel, float scale, Vec* scores) {
  multiply<Vectors>(tile.q, panel.k,
                    [=](int64_t r, int x, Vec dot) { scores[r * kVectors + x] = dot * scale; });

  const Vec hidden = vec::broadcast(-INFINITY);
  for (int64_t r = 0; tile.mask.data && r < tile.count; ++r) {
    for (int x = 0; x < Vectors; ++x) {
      const Vec added = load_padded(tile.mask[tile.i0 + r], panel.j0 + x * vec::width);
      scores[r * kVectors + x] = added == hidden ? hidden : scores[r * kVectors + x] + added;
    }
  }
  const Range keys = {panel.j0, panel.j0 + std::min<int64_t>(panel.count, Vectors * vec::width)};
  const auto hide = [&](int64_t from, int64_t end) {
    for (int64_t r = from; r < end; ++r) {
      const Range seen = tile.band.keys_of(tile.i0 + r);
      const int first = std::clamp<int64_t>(seen.begin - panel.j0, 0, kPanel);
      const int past = std::clamp<int64_t>(seen.end - panel.j0, 0, kPanel);
      for (int x = 0; x < Vectors; ++x) {
        const IntVec lane = vec::lane_numbers() + x * vec::width;
        scores[r * kVectors + x] =
            (lane >= first) & (lane < past) ? scores[r * kVectors + x] : hidden;
      }
    }
  };
  const int64_t sees_last = tile.rows_seeing({keys.end - 1, keys.end}).begin;
  const int64_t misses_first = tile.rows_seeing({keys.begin, keys.begin + 1}).end;
  hide(0, sees_last);
  hide(std::max(sees_last, misses_first), tile.count);
  return tile.mask.data || sees_last > 0 || misses_first < tile.count;
}

// Adds a tile to a panel's dK and dV, and leaves its dS in `ds_rows`, `pitch` floats apart.
template <int Vectors>
void backward_panel(const QueryTile& tile, const KeyPanel& panel, float scale, float* ds_rows,
                    int64_t pitch) {
  Vec p[kQueryTile * kVectors], ds[kQueryTile * kVectors];
  const RowTerms* terms = tile.terms;
  const bool has_hidden = score<Vectors>(tile, panel, scale, p);
  for (int64_t r = 0; r < tile.count; ++r) {
    for (int x = 0; x < Vectors; ++x) {
      const Vec s = p[r * kVectors + x], prob = vec::exp(s - terms[r].shift - terms[r].log_sum);
      p[r * kVectors + x] = !has_hidden ? prob : s == -INFINITY ? Vec{} : prob;
    }
  }
  Vec* const dv = panel.dv;
  multiply<Vectors>(transposed(tile.d_out), p,
                    [=](int64_t d, int x, Vec added) { dv[d * kVectors + x] += added; });

  multiply<Vectors>(tile.d_out, panel.v, [&](int64_t r, int x, Vec dp) {
    const Vec prob = p[r * kVectors + x];
    ds[r * kVectors + x] = prob == 0.0f ? Vec{} : prob * (dp - terms[r].delta);
    vec::store(ds_rows + r * pitch + x * vec::width, ds[r * kVectors + x]);
  });
  Vec* const dk = panel.dk;
  multiply<Vectors>(transposed(tile.q), ds,
                    [=](int64_t d, int x, Vec added) { dk[d * kVectors + x] += added; });
}

// dQ = dS K, into rows that are `pitch` floats apart.
inline void multiply_by_keys(View2<const float> ds, const KeyBlock& block, int64_t first_key,
                             float* dq, int64_t pitch) {
  for (int64_t d0 = 0; d0 < block.D; d0 += kPanel) {
    const Vec* k = block.k_rows + (d0 / kPanel * block.count + first_key) * kVectors;
    with_vectors(vectors_for(block.D - d0), [&](auto vectors) {
      multiply<vectors>(ds, k, [=](int64_t r, int x, Vec sum) {
        vec::store(dq + r * pitch + d0 + x * vec::width, sum);
      });
    });
  }
}

// Along the causal diagonal, each strip of keys brings in the rows that first see it, and behind a
// window whole panels drop out. take(rows, keys) is given each run of rows that need the same keys,
// which are counted from j0.
template <class Take>
ATTNLAB_INLINE void for_each_run(const QueryTile& tile, int64_t j0, int64_t count, Take take) {
  const Range rows = tile.rows_seeing({j0, j0 + count});
  for (int64_t from = rows.begin, end; from < rows.end; from = end) {
    const Range seen = tile.band.keys_of(tile.i0 + from);
    const Range keys = {std::max<int64_t>(seen.begin - j0, 0) / kPanel * kPanel,
                        std::min(ceil_div(seen.end - j0, kStrip) * kStrip, count)};
    end = tile.rows_seeing({j0, j0 + std::min(keys.begin + kPanel, count)}).end;
    if (keys.end < count) end = std::min(end, tile.rows_seeing({j0 + keys.end, j0 + count}).begin);
    take(Range{from, end}, keys);
  }
}

// Adds to the block's dK and dV, and sets the rows of `dq` that see any of its keys.
inline void backward_tile(const QueryTile& tile, const KeyBlock& block, float scale,
                          View2<float> ds, View2<float> dq) {
  const int64_t pitch = ds.stride[0];
  for (int64_t p = 0; p < panels_for(block.count); ++p) {
    const KeyPanel panel = block.panel(p);
    for_each_run(tile, panel.j0, panel.count, [&](Range rows, Range keys) {
      with_vectors(vectors_for(keys.end), [&](auto vectors) {
        backward_panel<vectors>(tile.part(rows.begin, rows.end), panel, scale,
                                &ds(rows.begin, p * kPanel), pitch);
      });
    });
  }
  for_each_run(tile, block.j0, block.count, [&](Range rows, Range keys) {
    const View2<const float> run = {
        &ds(rows.begin, keys.begin), {rows.size(), keys.size()}, {pitch, 1}};
    multiply_by_keys(run, block, keys.begin, &dq(rows.begin, 0), dq.stride[0]);
  });
}
// END SOLUTION
