// out = softmax(opt.scale * q k^T + mask) v: simd_attention, with all that the library adds to it.
//   q [B, Hq, Lq, D]   k [B, Hkv, Lk, D]   v [B, Hkv, Lk, Dv]   out [B, Hq, Lq, Dv]
//   lse [B, Hq, Lq] takes the log-sum-exp, and mask [B, Hq, Lq, Lk] is additive. Either may have no
//   data. The rows of out are contiguous.
//
// A vector's lanes are queries, so the softmax needs no sum across lanes, and both products take k
// and v one float at a time, which suits any head size.
#include <memory>

#include "simd_panels"

// BEGIN SOLUTION
constexpr int kTaskPanels = 512 / kPanel;  // that share each tile of keys, and stay in L2
constexpr int kKeyTile = 96;
constexpr double kWorthThreads = 1e5;  // multiply-adds

// The heads that share a KV head. Their queries are numbered token by token, so that the whole
// group uses each tile of keys, and a few tokens can fill a vector.
template <class T>
struct Group {
  View3<const T> q;  // [heads, Lq, D]
  View2<const T> k, v;
  View3<const float> mask;
  View3<T> out;
  View2<float> lse;
  Options opt;
  View1<const bool> active = {};  // for simd_block_sparse: the blocks of opt.tile_k keys to use

  int64_t head(int64_t query) const { return query % q.shape[0]; }
  int64_t token(int64_t query) const { return query / q.shape[0]; }
  bool skips(int64_t j) const { return active.data && !active(j / opt.tile_k); }

  // Token i sees the keys 0 to visible(i) - 1, which may be none.
  int64_t visible(int64_t i) const {
    const int64_t Lq = q.shape[1], Lk = k.shape[0];
    if (opt.causal == Causal::none) return Lk;
    return std::clamp<int64_t>(i + 1 + (opt.causal == Causal::top_left ? 0 : Lk - Lq), 0, Lk);
  }

  // The end of the run of keys from j on that are all skipped, or all not, and at most `limit`.
  int64_t run_end(int64_t j, int64_t limit) const {
    if (!active.data) return limit;
    int64_t block = j / opt.tile_k;
    const bool is_active = active(block);
    while (++block * opt.tile_k < limit && active(block) == is_active) continue;
    return std::min(block * opt.tile_k, limit);
  }
};

// `count` heads of one batch, from h on.
template <class T, int Rank>
View<T, Rank - 1> some_heads(View<T, Rank> all, int64_t b, int64_t h, int64_t count) {
  View<T, Rank - 1> heads = all[b];
  heads.data += h * heads.stride[0];
  heads.shape[0] = count;
  return heads;
}

// Up to kPanel queries, and their running softmax. Spare lanes repeat the last query.
struct Panel {
  int vectors;
  Vec *q, *out;  // [D] and [Dv] rows
  Vec max[kVectors], sum[kVectors];
  int64_t head[kPanel], token[kPanel], visible[kPanel];
};

// Where the queries of a panel's vector x have their rows in `tensor`.
template <class T>
void find_rows(View3<T> tensor, const Panel& panel, int x, T** rows) {
  for (int n = 0, at = x * vec::width; n < vec::width; ++n, ++at) {
    rows[n] = tensor[panel.head[at]][panel.token[at]].data;
  }
}

template <class T>
void start_panel(const Group<T>& group, int64_t first, int count, Panel& panel) {
  const int64_t D = group.k.shape[1], Dv = group.v.shape[1];
  panel.vectors = (count + vec::width - 1) / vec::width;
  int64_t h = group.head(first), i = group.token(first);
  for (int n = 0; n < panel.vectors * vec::width; ++n) {
    panel.head[n] = h, panel.token[n] = i, panel.visible[n] = group.visible(i);
    if (n + 1 < count && ++h == group.q.shape[0]) h = 0, ++i;
  }
  for (int x = 0; x < panel.vectors; ++x) {
    const T* rows[vec::width];
    find_rows(group.q, panel, x, rows);
    Vec* q_x = panel.q + x;
    load_columns(rows, 0, D, group.q.stride[2], [=](int64_t d, Vec q) { q_x[d * kVectors] = q; });
    for (int64_t d = 0; d < Dv; ++d) panel.out[d * kVectors + x] = Vec{};
    panel.max[x] = vec::broadcast(-FLT_MAX);  // finite, so that max - max is not NaN
    panel.sum[x] = Vec{};
  }
}

// The keys j0 to j0 + count - 1, as floats.
struct KeyTile {
  int64_t j0, count;
  View2<const float> k, v_t;  // [count, D] and [Dv, count]

  // The products take too few floats from each line for the processor to see a stream in them.
  void prefetch(int64_t j) const {
    for (int64_t d = 0; d < k.shape[1]; d += 16)
      __builtin_prefetch(k[j + 3 * kRows].data + d, 0, 2);
    for (int64_t d = 0; d < v_t.shape[0]; d += 16)
      __builtin_prefetch(v_t.data + j * v_t.stride[1] + d, 0, 2);
  }

  KeyTile part(int64_t from, int64_t end) const {
    KeyTile rest = {from, end - from, k, v_t};
    rest.k.data += (from - j0) * k.stride[0], rest.v_t.data += (from - j0) * v_t.stride[1];
    rest.k.shape[0] = rest.v_t.shape[1] = rest.count;
    return rest;
  }
};

// Adds the mask to the scores of vector x, hides what its queries cannot see, and gives the
// largest.
Vec hide_scores(View3<const float> mask, const Panel& panel, int x, const KeyTile& tile,
                Vec* scores) {
  const Vec hidden = vec::broadcast(-INFINITY);
  if (mask.data) {
    const float* rows[vec::width];
    find_rows(mask, panel, x, rows);
    load_columns(rows, tile.j0, tile.count, mask.stride[2], [=](int64_t j, Vec added) {
      scores[j * kVectors] = added == hidden ? hidden : scores[j * kVectors] + added;
    });
  }
  float seen[vec::width];
  for (int n = 0; n < vec::width; ++n) {
    seen[n] = int(std::clamp<int64_t>(panel.visible[x * vec::width + n] - tile.j0, 0, kKeyTile));
  }
  Vec top = panel.max[x], left = vec::load(seen);
  for (int64_t j = 0; j < tile.count; ++j, left -= 1.0f) {
    scores[j * kVectors] = left > 0.0f ? scores[j * kVectors] : hidden;
    top = vec::max(scores[j * kVectors], top);
  }
  return top;
}

// Takes a tile into the running softmax of a panel's vectors from x0 on.
template <int Vectors = kVectors>
void absorb_keys(const KeyTile& tile, View3<const float> mask, float scale, Panel& panel, int x0) {
  if constexpr (Vectors > 1) {
    if (panel.vectors - x0 < Vectors) return absorb_keys<Vectors - 1>(tile, mask, scale, panel, x0);
  }
  Vec scores[kKeyTile * kVectors], max[Vectors], sum[Vectors] = {}, correction[Vectors];
  std::copy_n(panel.max + x0, Vectors, max);
  multiply<Vectors>(tile.k, panel.q + x0, [&](int64_t j, int x, Vec dot) {
    if (x == 0) tile.prefetch(j);
    scores[j * kVectors + x] = dot * scale;
    max[x] = vec::max(dot * scale, max[x]);
  });
  for (int x = 0; x < Vectors; ++x) {
    if (mask.data || panel.visible[(x0 + x) * vec::width] < tile.j0 + tile.count) {
      max[x] = hide_scores(mask, panel, x0 + x, tile, scores + x);
    }
  }

  for (int64_t j = 0; j < tile.count; ++j) {
    for (int x = 0; x < Vectors; ++x) {
      sum[x] += scores[j * kVectors + x] = vec::exp(scores[j * kVectors + x] - max[x]);
    }
  }
  for (int x = 0; x < Vectors; ++x) {
    correction[x] = vec::exp(panel.max[x0 + x] - max[x]);
    panel.sum[x0 + x] = vec::fma(panel.sum[x0 + x], correction[x], sum[x]);
    panel.max[x0 + x] = max[x];
  }

  Vec* out = panel.out + x0;
  multiply<Vectors>(tile.v_t, scores, [&](int64_t d, int x, Vec added) {
    out[d * kVectors + x] = vec::fma(out[d * kVectors + x], correction[x], added);
  });
}

// A hidden key has the weight 0, and 0 * NaN is NaN. This leaves such keys out altogether. It also
// divides before it adds, so that large values cannot overflow.
template <class T>
void redo_query(const Group<T>& group, Panel& panel, int n) {
  const int64_t D = group.k.shape[1], Dv = group.v.shape[1], h = panel.head[n], i = panel.token[n];
  float max = -FLT_MAX, sum = 0.0f;  // its own, as these scores round unlike the panel's
  for (int64_t d = 0; d < Dv; ++d) lane(panel.out, d, n) = 0.0f;
  for (int64_t j = 0; j < panel.visible[n]; ++j) {
    const float added = group.mask.data ? group.mask(h, i, j) : 0.0f;
    if (added == -INFINITY || group.skips(j)) continue;
    float dot = 0.0f;
    for (int64_t d = 0; d < D; ++d) dot += group.q(h, i, d) * group.k(j, d);
    const float score = group.opt.scale * dot + added, top = std::max(max, score);
    const float earlier = sum * std::exp(max - top), weight = std::exp(score - top);
    max = top, sum = earlier + weight;
    const float keep = sum == 0.0f ? 0.0f : earlier / sum,
                share = sum == 0.0f ? 0.0f : weight / sum;
    for (int64_t d = 0; d < Dv; ++d) {
      lane(panel.out, d, n) = keep * lane(panel.out, d, n) + share * group.v(j, d);
    }
  }
}

template <class T>
void finish_panel(const Group<T>& group, Panel& panel) {
  const int64_t Dv = group.v.shape[1];
  for (int x = 0; x < panel.vectors; ++x) {
    const Vec inverse = panel.sum[x] == 0.0f ? Vec{} : 1.0f / panel.sum[x];
    IntVec not_finite = {};
    for (int64_t d = 0; d < Dv; ++d) {
      const Vec value = panel.out[d * kVectors + x] *= inverse;
      not_finite |= value - value != 0.0f;
    }
    for (int n = 0, at = x * vec::width; n < vec::width; ++n, ++at) {
      if (not_finite[n]) redo_query(group, panel, at);
      if (!group.lse.data) continue;
      group.lse(panel.head[at], panel.token[at]) = panel.max[x][n] + std::log(panel.sum[x][n]);
    }
    T* rows[vec::width];
    find_rows(group.out, panel, x, rows);
    store_columns(panel.out + x, Dv, rows);
  }
}

// Each thread's panels and packed tile. It is allocated once, as no exception may leave a parallel
// region, and is never cleared.
class Scratch {
 public:
  Scratch(int threads, int64_t panels, int64_t D, int64_t Dv) {
    if (std::max(D, Dv) > int64_t{1} << 40) throw std::bad_alloc();  // the sizes would wrap round
    tile_ = kKeyTile * (packed_pitch(D) + packed_pitch(Dv)) / vec::width;
    each_ = tile_ + panels * (D + Dv) * kVectors;
    all_.reset(new Vec[threads * each_]);
  }

  float* tile() const { return reinterpret_cast<float*>(&all_[omp_get_thread_num() * each_]); }
  Vec* panels() const { return &all_[omp_get_thread_num() * each_ + tile_]; }

 private:
  int64_t tile_, each_;  // in vectors
  std::unique_ptr<Vec[]> all_;
};

// Contiguous floats are used where they lie. Anything else is packed, once for all the panels.
template <class T>
KeyTile key_tile(const Group<T>& group, int64_t j0, int64_t j_end, float* room) {
  const int64_t count = j_end - j0, D = group.k.shape[1], Dv = group.v.shape[1];
  const auto rows_of = [&](View2<const T> all, float* to) -> View2<const float> {
    if constexpr (std::is_same_v<T, float>) {
      if (all.stride[0] == all.shape[1] && all.stride[1] == 1) {
        return {all[j0].data, {count, all.shape[1]}, {all.stride[0], 1}};
      }
    }
    return packed(all, j0, count, to);
  };
  const View2<const float> k = rows_of(group.k, room);
  const View2<const float> v = rows_of(group.v, room + kKeyTile * packed_pitch(D));
  return {j0, count, k, {v.data, {Dv, count}, {1, v.stride[0]}}};
}

// The queries `first` to end - 1 of a group, at most kTaskPanels panels of them.
template <class T>
void attend(const Group<T>& group, int64_t first, int64_t end, const Scratch& scratch) {
  const int64_t D = group.k.shape[1], Dv = group.v.shape[1];
  Panel panels[kTaskPanels];
  const int used = (end - first + kPanel - 1) / kPanel;
  for (int p = 0; p < used; ++p) {
    panels[p].q = scratch.panels() + p * (D + Dv) * kVectors;
    panels[p].out = panels[p].q + D * kVectors;
    const int64_t from = first + p * kPanel;
    start_panel(group, from, std::min<int64_t>(kPanel, end - from), panels[p]);
  }

  const int64_t last = group.visible(group.token(end - 1));
  for (int64_t j0 = 0, j_end; j0 < last; j0 = j_end) {
    j_end = group.run_end(j0, group.skips(j0) ? last : std::min(j0 + kKeyTile, last));
    if (group.skips(j0)) continue;
    const KeyTile tile = key_tile(group, j0, j_end, scratch.tile());
    for (int p = 0; p < used; ++p) {
      // Along the causal diagonal, each vector drops out once its last query has all its keys.
      for (int64_t x = 0, j = j0; x < panels[p].vectors && j < j_end; ++x) {
        const int64_t needed = std::min(j_end, panels[p].visible[(x + 1) * vec::width - 1]);
        if (needed <= j) continue;
        absorb_keys(tile.part(j, needed), group.mask, group.opt.scale, panels[p], x);
        j = needed;
      }
    }
  }
  for (int p = 0; p < used; ++p) finish_panel(group, panels[p]);
}

struct Task {
  int64_t b, h_kv, first, end;
};

// Tasks shrink towards the end, and a group's last queries, which see the most keys, go first. So
// no thread is left with a long task when the others have finished.
std::vector<Task> plan_tasks(int64_t B, int64_t Hkv, int64_t queries, int threads) {
  const int64_t panels = (queries + kPanel - 1) / kPanel;
  std::vector<Task> tasks;
  for (int64_t group = 0; group < B * Hkv; ++group) {
    for (int64_t end = panels, size; end > 0; end -= size) {
      const int64_t left = (B * Hkv - group - 1) * panels + end;
      size = std::clamp<int64_t>(threads == 1 ? left : left / (2 * threads), 1, kTaskPanels);
      size = std::min(size, end);
      tasks.push_back(
          {group / Hkv, group % Hkv, (end - size) * kPanel, std::min(end * kPanel, queries)});
    }
  }
  return tasks;
}
// END SOLUTION

template <class T>
void simd_prefill(View4<const T> q, View4<const T> k, View4<const T> v, View4<T> out,
                  View3<float> lse, View4<const float> mask, Options opt) {
  // BEGIN SOLUTION
  const int64_t B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3];
  const int64_t Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3], heads = Hq / Hkv;
  const int threads =
      double(B * Hq * Lq) * Lk * (D + Dv) < kWorthThreads ? 1 : omp_get_max_threads();
  const std::vector<Task> tasks = plan_tasks(B, Hkv, heads * Lq, threads);
  const Scratch scratch(threads, std::min<int64_t>(heads * Lq / kPanel + 1, kTaskPanels), D, Dv);

#pragma omp parallel for schedule(dynamic) if (threads > 1)
  for (size_t t = 0; t < tasks.size(); ++t) {
    const int64_t b = tasks[t].b, h_kv = tasks[t].h_kv;
    const auto own = [&](auto all) { return some_heads(all, b, h_kv * heads, heads); };
    const Group<T> group = {own(q), k[b][h_kv], v[b][h_kv], own(mask), own(out), own(lse), opt};
    attend(group, tasks[t].first, tasks[t].end, scratch);
  }
  // END SOLUTION
}
