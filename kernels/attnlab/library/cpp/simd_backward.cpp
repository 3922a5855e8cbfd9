// The gradients of simd_forward's inputs, from those of its outputs.
//   q, dq [B, Hq, Lq, D]    k, dk [B, Hkv, Lk, D]    v, dv [B, Hkv, Lk, Dv]
//   out, d_out [B, Hq, Lq, Dv]    lse, d_lse [B, Hq, Lq]    mask [B, Hq, Lq, Lk], additive
// d_lse, mask and sequences may have no data. The rows of dq, dk and dv are contiguous, and only Dv
// may be 0. The result is false if a signal's handler stopped the call.
//
// A task owns a block of keys, and so its dK and dV. Every block adds to dQ. They do so in the
// order of their keys, which needs no second pass, no copy of dQ for each thread, and gives the
// same bits on every run.
#include <memory>

#include "simd_backward_tiles"
#include "simd_team"

// BEGIN SOLUTION
constexpr int64_t kMostKeys = 256;      // in a block
constexpr float kLargestExactLse = 64;  // beyond it, rounding lse costs P more than 4e-6

template <class T>
struct Problem {
  View4<const T> q, k, v, out, d_out;
  View3<const float> lse, d_lse;
  View4<const float> mask;
  View4<float> dq;
  View4<T> dk, dv;
  View3<RowTerms> terms;
  // The scale goes into q where it shrinks, so that q k^T overflows only if the score does.
  float q_scale, score_scale;
  Band band;

  Problem within(const Sequence& s) const {
    const auto queries = [&](auto all) { return narrowed(all, 2, s.q0, s.Lq); };
    const auto keys = [&](auto all) { return narrowed(all, 2, s.k0, s.Lk); };
    return {queries(q),   keys(k),        keys(v), queries(out), queries(d_out),
            queries(lse), queries(d_lse), mask,    queries(dq),  keys(dk),
            keys(dv),     queries(terms), q_scale, score_scale,  s.band};
  }
};

// One thread's buffers.
struct Workspace {
  int64_t D, Dv;
  std::unique_ptr<Vec[]> transposed, k_rows, tile;
  View2<float> q, d_out, ds, dq;

  Workspace(int64_t queries, int64_t keys, int64_t D, int64_t Dv) : D(D), Dv(Dv) {
    refuse_sizes_that_would_wrap(D, Dv);
    transposed.reset(new Vec[panels_for(keys) * 2 * (D + Dv) * kVectors]);
    k_rows.reset(new Vec[panels_for(D) * keys * kVectors]);
    const int64_t pitches = 2 * packed_pitch(D) + packed_pitch(Dv) + packed_pitch(keys);
    tile.reset(new Vec[queries * pitches / vec::width]);
    float* next = reinterpret_cast<float*>(tile.get());
    const auto rows_of = [&](int64_t size) -> View2<float> {
      const int64_t pitch = packed_pitch(size);
      return {std::exchange(next, next + queries * pitch), {queries, size}, {pitch, 1}};
    };
    q = rows_of(D);
    d_out = rows_of(Dv);
    ds = rows_of(keys);
    dq = rows_of(D);
  }

  KeyBlock block(int64_t j0, int64_t count) const {
    return {j0, count, D, Dv, transposed.get(), k_rows.get()};
  }
};

template <class T>
View2<const float> pack_finite(View2<const T> all, int64_t first, int64_t count, float factor,
                               View2<float> to) {
  for (int64_t r = 0; r < count; ++r) {
    const View1<const T> row = all[first + r];
    for (int64_t d = 0; d < row.shape[0]; d += vec::width) {
      vec::store(&to(r, d), finite_or_zero(load_padded(row, d)) * factor);
    }
  }
  to.shape[0] = count;
  return to;
}

template <class T>
QueryTile query_tile(const Problem<T>& all, int64_t b, int64_t h, int64_t i0, Workspace& room) {
  const int64_t count = std::min<int64_t>(kQueryTile, all.q.shape[2] - i0);
  const View2<const float> q = pack_finite(all.q[b][h], i0, count, all.q_scale, room.q);
  const View2<const float> d_out = pack_finite(all.d_out[b][h], i0, count, 1.0f, room.d_out);
  return {i0, count, q, d_out, all.mask[b][h], &all.terms(b, h, i0), all.band};
}

// Spare lanes repeat the last key.
template <class T>
void transpose_in(View2<const T> all, const KeyPanel& panel, Vec* to) {
  for (int x = 0; x < vectors_for(panel.count); ++x) {
    const T* rows[vec::width];
    for (int n = 0; n < vec::width; ++n) {
      rows[n] = all[panel.j0 + std::min<int64_t>(x * vec::width + n, panel.count - 1)].data;
    }
    load_columns(rows, 0, all.shape[1], all.stride[1],
                 [=](int64_t d, Vec column) { to[d * kVectors + x] = column; });
  }
}

// Spare lanes go to `spare`, which has room for a row.
template <class T>
void transpose_out(const Vec* from, const KeyPanel& panel, float factor, View2<T> all,
                   float* spare) {
  for (int x = 0; x < vectors_for(panel.count); ++x) {
    T* rows[vec::width];
    for (int n = 0, at = x * vec::width; n < vec::width; ++n, ++at) {
      rows[n] = at < panel.count ? all[panel.j0 + at].data : reinterpret_cast<T*>(spare);
    }
    store_columns(from + x, all.shape[1], vec::broadcast(factor), rows);
  }
}

// lse = max + log(sum), and a large maximum rounds the logarithm away: under a mask of -1e38, every
// P would be 1. This finds the two again, from the very scores that P will be made of.
template <class T>
void split_lse(const Problem<T>& all, int64_t b, int64_t h, int64_t i0, Workspace& room,
               Worker& worker) {
  const QueryTile tile = query_tile(all, b, h, i0, room);
  const View2<const T> k = all.k[b][h / (all.q.shape[1] / all.k.shape[1])];
  const int64_t end = all.band.keys_of(i0 + tile.count - 1).end;
  Vec scores[kQueryTile * kVectors], max[kQueryTile], sum[kQueryTile] = {};  // for each lane
  std::fill_n(max, kQueryTile, vec::broadcast(-FLT_MAX));
  for (int64_t j0 = all.band.keys_of(i0).begin; j0 < end && !worker.must_stop(); j0 += vec::width) {
    const KeyPanel panel = room.block(j0, std::min<int64_t>(vec::width, end - j0)).panel(0);
    transpose_in(k, panel, panel.k);
    score<1>(tile, panel, all.score_scale, scores);
    const IntVec is_key = vec::lane_numbers() < int(panel.count);
    for (int64_t r = 0; r < tile.count; ++r) {
      const Vec s = is_key ? scores[r * kVectors] : vec::broadcast(-INFINITY);
      const Vec new_max = vec::max(s, max[r]);
      sum[r] = sum[r] * vec::exp(max[r] - new_max) + vec::exp(s - new_max);
      max[r] = new_max;
    }
  }
  for (int64_t r = 0; r < tile.count; ++r) {
    RowTerms& terms = all.terms(b, h, i0 + r);
    if (!std::isfinite(terms.shift)) continue;
    terms.shift = vec::largest(max[r]);
    terms.log_sum += std::log(vec::sum(sum[r] * vec::exp(max[r] - terms.shift)));
  }
}

template <class T>
void find_row_terms(const Problem<T>& all, int64_t b, int64_t h, int64_t i0, Workspace& room,
                    Worker& worker) {
  bool is_rounded = false;
  for (int64_t i = i0; i < std::min(i0 + kQueryTile, all.q.shape[2]); ++i) {
    const View1<const T> out = all.out[b][h][i], d_out = all.d_out[b][h][i];
    Vec products = {};
    for (int64_t d = 0; d < room.Dv; d += vec::width) {
      products = vec::fma(load_padded(out, d), load_padded(d_out, d), products);
    }
    const float dot = vec::across(products, [](Vec a, Vec b) { return a + b; })[0];
    const float lse = all.lse(b, h, i), delta = dot - (all.d_lse.data ? all.d_lse(b, h, i) : 0);
    if (!all.band.keys_of(i).size()) std::fill_n(all.dq[b][h][i].data, room.D, 0.0f);
    if (lse == -INFINITY) {
      all.terms(b, h, i) = {INFINITY, 0.0f, 0.0f};  // it sees no key, so P = 0
    } else {
      all.terms(b, h, i) = {lse, 0.0f * delta, delta};  // a NaN in d_out reaches dV through P
      is_rounded |= std::abs(lse) > kLargestExactLse;
    }
  }
  if (is_rounded) split_lse(all, b, h, i0, room, worker);
}

template <class T>
void load_block(View2<const T> k, View2<const T> v, const KeyBlock& block) {
  for (int64_t p = 0; p < panels_for(block.count); ++p) {
    const KeyPanel panel = block.panel(p);
    transpose_in(k, panel, panel.k);
    transpose_in(v, panel, panel.v);
    std::fill_n(panel.dk, block.D * kVectors, Vec{});
    std::fill_n(panel.dv, block.Dv * kVectors, Vec{});
  }
  for (int64_t j = 0; j < block.count; ++j) {
    const View1<const T> row = k[block.j0 + j];
    for (int64_t x = 0; x < vectors_for(block.D); ++x) {
      const int64_t at = (x / kVectors * block.count + j) * kVectors + x % kVectors;
      block.k_rows[at] = finite_or_zero(load_padded(row, x * vec::width));
    }
  }
}

// The last tile of queries that a task has added to dQ, numbered by its place and then its head.
// Each has a cache line to itself.
struct alignas(128) Progress {
  std::atomic<int64_t> tile = INT64_MAX;
};

// `progress` is this block's. That of the block before it lies just in front.
template <class T>
void backward_block(const Problem<T>& all, int64_t b, int64_t h_kv, const KeyBlock& block,
                    Progress* progress, Workspace& room, Worker& worker) {
  const int64_t Lq = all.q.shape[2], heads = all.q.shape[1] / all.k.shape[1], D = block.D;
  const float scale = all.q_scale * all.score_scale;
  const Range keys = {block.j0, block.j0 + block.count}, seeing = all.band.queries_of(keys);
  const auto starts_here = [&](int64_t i) { return all.band.keys_of(i).begin >= block.j0; };
  load_block(all.k[b][h_kv], all.v[b][h_kv], block);

  // From the last queries, which without a window every block has in common.
  const int64_t tiles = ceil_div(std::clamp<int64_t>(seeing.end, 0, Lq), kQueryTile);
  for (int64_t n = tiles * heads - 1; n >= 0; --n) {
    const int64_t i0 = n / heads * kQueryTile, h = h_kv * heads + n % heads;
    if (i0 + kQueryTile <= seeing.begin) break;
    if (worker.must_stop()) return;
    const QueryTile tile = query_tile(all, b, h, i0, room);
    backward_tile(tile, block, all.score_scale, room.ds, room.dq);

    // Tasks are taken in order, so the block before is running or has finished.
    while (!starts_here(i0) && progress[-1].tile.load(std::memory_order_acquire) > n) {
      if (worker.must_stop()) return;
      sched_yield();
    }
    const Range rows = tile.rows_seeing(keys);
    for (int64_t r = rows.begin; r < rows.end; ++r) {
      float* __restrict dq = &all.dq(b, h, i0 + r, 0);
      const float* __restrict added = &room.dq(r, 0);
      const bool is_first = starts_here(i0 + r);
      for (int64_t d = 0; d < D; ++d) dq[d] = (is_first ? 0.0f : dq[d]) + scale * added[d];
    }
    progress->tile.store(n, std::memory_order_release);
  }

  for (int64_t p = 0; p < panels_for(block.count); ++p) {
    const KeyPanel panel = block.panel(p);
    transpose_out(panel.dk, panel, all.score_scale, all.dk[b][h_kv], room.q.data);
    transpose_out(panel.dv, panel, 1.0f, all.dv[b][h_kv], room.d_out.data);
  }
}

// Blocks of equal size, in whole panels, and small enough that each thread has several.
inline int64_t block_size(int64_t groups, int64_t Lk, int threads) {
  const int64_t for_threads = threads == 1 ? 1 : ceil_div(4 * threads, groups);
  return panels_for(ceil_div(Lk, std::max(ceil_div(Lk, kMostKeys), for_threads))) * kPanel;
}

struct BlockTask {
  int64_t sequence, h_kv;
  Range keys;
  int64_t number;  // group by group, and block by block
};

// A few groups at a time, and of those the same block, so that a task seldom has to wait.
inline std::vector<BlockTask> plan_blocks(const Batch& batch, int64_t Hkv, int threads) {
  const int64_t groups = batch.size() * Hkv;
  std::vector<BlockTask> tasks;
  for (int64_t group = 0, first = 0; group < groups; ++group) {
    const int64_t Lk = batch[group / Hkv].Lk, keys = block_size(groups, Lk, threads);
    for (int64_t j0 = 0; j0 < Lk; j0 += keys) {
      tasks.push_back(
          {group / Hkv, group % Hkv, {j0, std::min(j0 + keys, Lk)}, int64_t(tasks.size())});
    }
    if ((group + 1) % threads && group + 1 < groups) continue;
    std::sort(tasks.begin() + first, tasks.end(), [](const BlockTask& a, const BlockTask& b) {
      return std::tie(a.keys.begin, a.number) < std::tie(b.keys.begin, b.number);
    });
    first = tasks.size();
  }
  return tasks;
}
// END SOLUTION

template <class T>
bool simd_backward(View4<const T> q, View4<const T> k, View4<const T> v, View4<const T> out,
                   View4<const T> d_out, View4<float> dq, View4<T> dk, View4<T> dv,
                   View4<const float> mask, View3<const float> lse, View3<const float> d_lse,
                   View2<const int64_t> sequences, Options opt, int64_t window) {
  // BEGIN SOLUTION
  const int64_t B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3], Dv = v.shape[3];
  const Batch batch = {sequences, B, Lq, k.shape[2], opt.causal, window};

  // All of it is allocated here, as no exception may leave a parallel region.
  const std::unique_ptr<RowTerms[]> row_terms(new RowTerms[B * Hq * Lq]);
  std::vector<std::pair<int64_t, int64_t>> query_tiles;  // a sequence, and i0
  double pairs = 0;
  for (int64_t n = 0; n < batch.size(); ++n) {
    for (int64_t i0 = 0; i0 < batch[n].Lq; i0 += kQueryTile) query_tiles.emplace_back(n, i0);
    pairs += double(Hq * batch[n].Lq) * batch[n].band.window;
  }
  const int threads = threads_for(pairs * (3 * D + 2 * Dv));
  const std::vector<BlockTask> blocks = plan_blocks(batch, k.shape[1], threads);
  std::vector<Progress> progress(blocks.size());
  int64_t keys = 1;
  for (const BlockTask& task : blocks) keys = std::max(keys, task.keys.size());
  std::vector<Workspace> rooms;
  for (int t = 0; t < threads; ++t)
    rooms.emplace_back(std::min<int64_t>(Lq, kQueryTile), keys, D, Dv);

  const View3<RowTerms> terms = {row_terms.get(), {B, Hq, Lq}, {Hq * Lq, Lq, 1}};
  const bool shrinks = std::abs(opt.scale) < 1;
  const Problem<T> all = {q,
                          k,
                          v,
                          out,
                          d_out,
                          lse,
                          d_lse,
                          mask,
                          dq,
                          dk,
                          dv,
                          terms,
                          shrinks ? opt.scale : 1,
                          shrinks ? 1 : opt.scale};
  const auto prepare = [&](int64_t t, Worker& worker) {
    const auto [n, i0] = query_tiles[t / Hq];
    find_row_terms(all.within(batch[n]), batch[n].b, t % Hq, i0, rooms[worker.number], worker);
  };
  const auto differentiate = [&](int64_t t, Worker& worker) {
    const BlockTask& task = blocks[t];
    const Sequence s = batch[task.sequence];
    Workspace& room = rooms[worker.number];
    const KeyBlock block = room.block(task.keys.begin, task.keys.size());
    backward_block(all.within(s), s.b, task.h_kv, block, &progress[task.number], room, worker);
  };
  return run_tasks(query_tiles.size() * Hq, threads, prepare) &&
         run_tasks(blocks.size(), threads, differentiate);
  // END SOLUTION
}
