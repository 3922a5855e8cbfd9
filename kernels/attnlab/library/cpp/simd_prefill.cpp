// The forward pass for many queries. A vector's lanes are queries, so the softmax needs no sum
// across lanes, and both products take k and v one float at a time, which suits any head size.
#include "simd_group"
#include "simd_panels"

// BEGIN SOLUTION
constexpr int kTaskPanels = 512 / kPanel;  // that share each tile of keys, and stay in L2
constexpr int kKeyTile = 96;
constexpr int kPrefetchingPanels = 4;  // along the diagonal, the others may not see a tile

// Up to kPanel queries, and their running softmax. Spare lanes come first, where a causal mask
// leaves the fewest keys, and repeat the first query.
struct Panel {
  Range queries;
  int vectors, spare;
  Vec *q, *out;  // [D] and [Dv] rows
  Vec max[kVectors], sum[kVectors];
  int64_t head[kPanel], token[kPanel];

  int64_t query(int lane) const { return queries.begin + std::max(lane - spare, 0); }

  // The keys that any lane of vector x sees, and those that all of them see.
  Range seen_by_any(Band band, int x) const { return {first(band, x).begin, last(band, x).end}; }
  Range seen_by_all(Band band, int x) const { return {last(band, x).begin, first(band, x).end}; }

 private:
  Range first(Band band, int x) const { return band.keys_of(token[x * vec::width]); }
  Range last(Band band, int x) const { return band.keys_of(token[(x + 1) * vec::width - 1]); }
};

// Where the queries of a panel's vector x have their rows in `tensor`.
template <class T>
void find_rows(View3<T> tensor, const Panel& panel, int x, T** rows) {
  for (int n = 0, at = x * vec::width; n < vec::width; ++n, ++at) {
    rows[n] = tensor[panel.head[at]][panel.token[at]].data;
  }
}

template <class Q, class T>
void start_panel(const Group<Q, T>& group, Range queries, Panel& panel) {
  const int64_t D = group.k.size(), Dv = group.v.size();
  panel.queries = queries;
  panel.vectors = vectors_for(queries.size());
  panel.spare = panel.vectors * vec::width - queries.size();
  int64_t h = group.head(queries.begin), i = group.token(queries.begin);
  for (int n = 0; n < panel.vectors * vec::width; ++n) {
    panel.head[n] = h, panel.token[n] = i;
    if (n >= panel.spare && ++h == group.q.shape[0]) h = 0, ++i;
  }
  for (int x = 0; x < panel.vectors; ++x) {
    const Q* rows[vec::width];
    find_rows(group.q, panel, x, rows);
    load_columns(rows, 0, D, group.q.stride[2],
                 [to = panel.q + x, scale = group.scale](int64_t d, Vec q) {
                   to[d * kVectors] = q * scale;
                 });
    for (int64_t d = 0; d < Dv; ++d) panel.out[d * kVectors + x] = Vec{};
    panel.max[x] = vec::broadcast(Running{}.max);
    panel.sum[x] = Vec{};
  }
}

// Some keys, as floats.
struct KeyTile {
  Range keys;
  View2<const float> k, v_t;  // [count, D] and [Dv, count]

  KeyTile part(Range some) const {
    const int64_t first = some.begin - keys.begin;
    return {some, narrowed(k, 0, first, some.size()), narrowed(v_t, 1, first, some.size())};
  }
};

// Adds the mask to the scores of vector x, hides what its queries cannot see, and gives the
// largest.
Vec hide_scores(View3<const float> mask, Band band, const Panel& panel, int x, Range keys,
                Vec* scores) {
  if (mask.data) {
    const float* rows[vec::width];
    find_rows(mask, panel, x, rows);
    load_columns(rows, keys.begin, keys.size(), mask.stride[2], [=](int64_t j, Vec added) {
      scores[j * kVectors] = masked(scores[j * kVectors], added);
    });
  }
  IntVec begin, end;
  for (int n = 0; n < vec::width; ++n) {
    const Range seen = band.keys_of(panel.token[x * vec::width + n]);
    begin[n] = std::clamp<int64_t>(seen.begin - keys.begin, 0, kKeyTile);
    end[n] = std::clamp<int64_t>(seen.end - keys.begin, 0, kKeyTile);
  }
  Vec top = panel.max[x];
  for (int j = 0; j < keys.size(); ++j) {
    Vec& score = scores[j * kVectors];
    score = (begin <= j) & (j < end) ? score : vec::broadcast(-INFINITY);
    top = vec::max(score, top);
  }
  return top;
}

// Takes a tile into the running softmax of some of a panel's vectors.
template <int Vectors = kVectors>
void absorb_keys(const KeyTile& tile, View3<const float> mask, Band band, Prefetcher& ahead,
                 Panel& panel, Range vectors) {
  if constexpr (Vectors > 1) {
    if (vectors.size() < Vectors) {
      return absorb_keys<Vectors - 1>(tile, mask, band, ahead, panel, vectors);
    }
  }
  const int x0 = vectors.begin;
  Vec scores[kKeyTile * kVectors], max[Vectors], sum[Vectors] = {}, rescale[Vectors];
  std::copy_n(panel.max + x0, Vectors, max);
  multiply<Vectors>(
      tile.k, panel.q + x0,
      [&](int64_t j, int x, Vec score) {
        scores[j * kVectors + x] = nan_if_infinite(score);
        max[x] = vec::max(score, max[x]);
      },
      ahead);
  for (int x = 0; x < Vectors; ++x) {
    const Range plain = panel.seen_by_all(band, x0 + x);
    if (mask.data || plain.begin > tile.keys.begin || plain.end < tile.keys.end) {
      max[x] = hide_scores(mask, band, panel, x0 + x, tile.keys, scores + x);
    }
  }

  for (int64_t j = 0; j < tile.keys.size(); ++j) {
    for (int x = 0; x < Vectors; ++x) {
      sum[x] += scores[j * kVectors + x] = vec::exp(scores[j * kVectors + x] - max[x]);
    }
  }
  for (int x = 0; x < Vectors; ++x) {
    rescale[x] = vec::exp(panel.max[x0 + x] - max[x]);
    panel.sum[x0 + x] = vec::fma(panel.sum[x0 + x], rescale[x], sum[x]);
    panel.max[x0 + x] = max[x];
  }

  Vec* out = panel.out + x0;
  multiply<Vectors>(
      tile.v_t, scores,
      [&](int64_t d, int x, Vec added) {
        out[d * kVectors + x] = vec::fma(out[d * kVectors + x], rescale[x], added);
      },
      ahead);
}

// Along the band's edges, a vector joins in at its first key, and drops out after its last.
// take(keys, vectors) is given each run of keys that the same vectors need.
template <class Take>
void for_each_step(const Panel& panel, Band band, Range keys, Take take) {
  Range vectors = {0, 0};
  const auto seen = [&](int x) { return panel.seen_by_any(band, x); };
  for (int64_t j = keys.begin, next; j < keys.end; j = next) {
    while (vectors.end < panel.vectors && seen(vectors.end).begin <= j) ++vectors.end;
    while (vectors.size() && seen(vectors.begin).end <= j) ++vectors.begin;
    next = vectors.end < panel.vectors ? std::min(keys.end, seen(vectors.end).begin) : keys.end;
    if (!vectors.size()) continue;
    next = std::min(next, seen(vectors.begin).end);
    take(Range{j, next}, vectors);
  }
}

template <class Q, class T>
void finish_panel(const Group<Q, T>& group, Panel& panel, double* spare, Worker& worker) {
  const int64_t Dv = group.v.size();
  for (int x = 0; x < panel.vectors; ++x) {
    const Vec inverse = panel.sum[x] == 0.0f ? Vec{} : 1.0f / panel.sum[x];
    Q* rows[vec::width];
    find_rows(group.out, panel, x, rows);
    const IntVec not_finite = store_columns(panel.out + x, Dv, inverse, rows);
    if (!group.lse.data && !vec::any(not_finite)) continue;
    for (int n = 0, at = x * vec::width; n < vec::width; ++n, ++at) {
      if (not_finite[n]) {
        redo_in_double(group, panel.query(at), spare, worker);
      } else if (group.lse.data) {
        group.lse(panel.head[at], panel.token[at]) = panel.max[x][n] + std::log(panel.sum[x][n]);
      }
    }
  }
}

inline void leave_partials(const Panel& panel, int64_t first_query, int64_t Dv, Partials to) {
  for (int x = 0; x < panel.vectors; ++x) {
    float* rows[vec::width];
    for (int n = 0; n < vec::width; ++n) {
      const int64_t row = panel.query(x * vec::width + n) - first_query;
      rows[n] = to.out + row * Dv;
      to.running[row] = {panel.max[x][n], panel.sum[x][n]};
    }
    store_columns(panel.out + x, Dv, vec::broadcast(1.0f), rows);
  }
}

// Contiguous floats are used where they lie. Anything else is packed, once for all the panels.
template <class T>
View2<const float> as_floats(const Rows<T>& all, Range keys, float* room) {
  const int64_t size = all.size(), count = keys.size(), pitch = packed_pitch(size);
  if constexpr (std::is_same_v<T, float>) {
    if (!all.table && all.pages.stride[1] == size && all.step() == 1) {
      return narrowed(all.pages[0], 0, keys.begin, count);
    }
  }
  const T* rows[kKeyTile];
  all.find(keys, rows);
  for (int64_t j = 0; j < count; ++j) {
    float* const to = room + j * pitch;
    if (all.step() != 1 || size < vec::width) {
      for (int64_t d = 0; d < size; ++d) to[d] = rows[j][d * all.step()];
      continue;
    }
    const int64_t last = size - vec::width;  // may overlap the vector before it
    for (int64_t d = 0; d < last; d += vec::width) vec::store(to + d, vec::load(rows[j] + d));
    vec::store(to + last, vec::load(rows[j] + last));
  }
  return {room, {count, size}, {pitch, 1}};
}

inline int64_t packed_tile_vectors(int64_t D, int64_t Dv) {
  return kKeyTile * (packed_pitch(D) + packed_pitch(Dv)) / vec::width;
}

inline int64_t prefill_scratch_vectors(int64_t queries, int64_t D, int64_t Dv) {
  return packed_tile_vectors(D, Dv) + ceil_div(queries, kPanel) * (D + Dv) * kVectors;
}

template <class Q, class T>
void ask_for_keys(const Group<Q, T>& group, Range keys, Prefetcher& ahead) {
  const T *k[kKeyTile], *v[kKeyTile];
  group.k.find(keys, k);
  group.v.find(keys, v);
  ahead.add(k, v, keys.size(), std::max(group.k.bytes(), group.v.bytes()));
}

// Between two short jobs, the wait for these rows would be a fifth of the time.
template <class Q, class T>
void ask_for_handover(const Job<Q, T>& job, const Job<Q, T>& next, Prefetcher& ahead) {
  const auto ask_for_rows = [&](View3<const Q> tensor, const Job<Q, T>& of) {
    const Q* rows[kTaskPanels * kPanel];
    const int64_t count = of.queries.size();
    for (int64_t n = 0, h = of.group.head(of.queries.begin), i = of.group.token(of.queries.begin);
         n < count; ++n) {
      rows[n] = tensor[h][i].data;
      if (++h == tensor.shape[0]) h = 0, ++i;
    }
    ahead.add(rows, rows + count / 2, count / 2, tensor.shape[2] * sizeof(Q));
  };
  ask_for_rows(job.group.out, job);
  ask_for_rows(next.group.q, next);
  ask_for_keys(next.group, next.group.first_run(next.keys, kKeyTile), ahead);
}

// For at most kTaskPanels panels. `following` is this thread's next job, if that is known.
template <class Q, class T>
void prefill(const Job<Q, T>& job, const Job<Q, T>* following, Partials partials, Vec* scratch,
             double* spare, Worker& worker) {
  const Group<Q, T>& group = job.group;
  const Range queries = job.queries, keys = job.keys;
  const int64_t D = group.k.size(), Dv = group.v.size();
  Panel panels[kTaskPanels];
  const int used = ceil_div(queries.size(), kPanel);
  for (int p = 0; p < used; ++p) {
    panels[p].q = scratch + packed_tile_vectors(D, Dv) + p * (D + Dv) * kVectors;
    panels[p].out = panels[p].q + D * kVectors;
    const int64_t end = queries.end - p * kPanel;
    start_panel(group, {std::max(end - kPanel, queries.begin), end}, panels[p]);
  }

  float* const room = reinterpret_cast<float*>(scratch);
  // Tiles lie where they would in any other task, so that the sums round alike.
  const auto run_from = [&](int64_t j) {
    for (Range run;; j = run.end) {
      run = group.first_run({j, keys.end}, kKeyTile - (group.active.data ? 0 : j % kKeyTile));
      if (!run.size() || !group.hides(queries, run)) return run;
    }
  };
  Prefetcher ahead;
  for (Range run = run_from(keys.begin), next; run.size() && !worker.must_stop(); run = next) {
    next = run_from(run.end);
    ahead.clear();
    ask_for_keys(group, next, ahead);
    if (following && keys.end - run.end < kKeyTile) {
      ask_for_handover(job, *std::exchange(following, nullptr), ahead);
    }
    const int64_t tile_rows = panels[0].vectors == 1 ? kRowsOfOneVector : kRows;
    ahead.spread_over(std::min(used, kPrefetchingPanels) * run.size() * (D + Dv) / tile_rows);
    const View2<const float> v = as_floats(group.v, run, room + kKeyTile * packed_pitch(D));
    const KeyTile tile = {run, as_floats(group.k, run, room), transposed(v)};
    for (int p = 0; p < used; ++p) {
      if (used > 1 && group.hides(panels[p].queries, run)) continue;
      for_each_step(panels[p], group.band, run, [&](Range some, Range vectors) {
        absorb_keys(tile.part(some), group.mask, group.band, ahead, panels[p], vectors);
      });
    }
  }
  for (int p = 0; p < used; ++p) {
    if (partials.running) {
      leave_partials(panels[p], queries.begin, Dv, partials);
    } else {
      finish_panel(group, panels[p], spare, worker);
    }
  }
}
// END SOLUTION
