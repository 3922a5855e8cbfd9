// The forward pass for a few queries, which would leave a panel's lanes idle.
//
// A vector's lanes are neighbouring components. A tile is a list of pointers to rows, so the same
// loops serve a contiguous cache, pages and SparQ's chosen keys.
#include "simd_group"
#include "simd_prefetcher"

// BEGIN SOLUTION
constexpr int kTileRows = 64;
// A register tile has so many queries, and beside them so many keys or vectors of v.
constexpr int kTileQueries = 6, kTogether = vec::registers / 8;

template <class T>
struct Tile {
  Range keys;
  int64_t group;
  bool is_plain;  // full, and seen whole by every query
  const T *k[kTileRows], *v[kTileRows];

  int count() const { return keys.size(); }

  // Spare rows repeat the last, and are hidden.
  void pad() {
    for (int j = count(); j < kTileRows; ++j) k[j] = k[j - 1], v[j] = v[j - 1];
  }
};

// A row that is no whole number of vectors ends with one that overlaps the vector before it. These
// are the lanes of that vector that are new.
inline IntVec new_lanes(int64_t size) {
  return vec::lane_numbers() >= int(vec::width - size % vec::width);
}

// A query's softmax so far, and what it may see.
struct QueryState {
  Vec sums;  // of the weights, a part in each lane
  float max;
  Range keys;
  View1<const float> mask;
};

template <class T>
struct Decoder {
  View2<const float> q;    // [queries, D], scaled
  View2<float> out;        // [queries, Dv], which starts as zeros
  QueryState* states;      // [queries]
  int64_t k_step, v_step;  // between the components of a row
  Prefetcher& ahead;

  // The loops tick once for each line that they read, so one step takes at least a line.
  static constexpr int kVectorsInLine = 64 / sizeof(T) / vec::width;
  static constexpr int steps_in_line(int vectors) { return std::max(kVectorsInLine / vectors, 1); }
  static constexpr int lines_in_step(int vectors) { return std::max(vectors / kVectorsInLine, 1); }

  // Gives each query's dot products with the tile's keys. Each load of k asks for the same place in
  // a later tile, so memory stays busy, however the rows are scattered.
  template <int Queries>
  void score(const Tile<T>& tile, int64_t g0, float (*dots)[kTileRows]) {
    const int64_t D = q.shape[1];
    if (k_step != 1 || D < vec::width) {
      for (int g = 0; g < Queries; ++g) {
        std::fill_n(dots[g], kTileRows, 0.0f);
        for (int64_t d = 0; d < D; ++d) {
          for (int j = 0; j < tile.count(); ++j) dots[g][j] += q(g0 + g, d) * tile.k[j][d * k_step];
        }
      }
      return;
    }
    const IntVec is_new = new_lanes(D);
    const float* q_g = q[g0].data;
    Vec by_lane[Queries][kTileRows];
    for (int j = 0; j < vectors_for(tile.count()) * vec::width; j += kTogether) {
      Vec sum[Queries][kTogether] = {};
      const auto add_terms = [&](int64_t d, auto keep) __attribute__((always_inline)) {
        Vec k_d[kTogether];
#pragma GCC unroll 4
        for (int x = 0; x < kTogether; ++x) k_d[x] = vec::held(keep(vec::load(tile.k[j + x] + d)));
#pragma GCC unroll 8
        for (int g = 0; g < Queries; ++g) {
          const Vec q_d = vec::held(keep(vec::load(q_g + g * q.stride[0] + d)));
#pragma GCC unroll 4
          for (int x = 0; x < kTogether; ++x) sum[g][x] = vec::fma(q_d, k_d[x], sum[g][x]);
        }
      };
      constexpr int kSteps = steps_in_line(kTogether), kLines = lines_in_step(kTogether);
      const auto keep_all = [](Vec all) { return all; };
      Prefetch prefetch = ahead.take(D / (kSteps * vec::width) * kLines);
      int64_t d = 0;
      for (; d + kSteps * vec::width <= D; d += kSteps * vec::width) {
        for (int n = 0; n < kLines; ++n) prefetch.tick();
        for (int n = 0; n < kSteps; ++n) add_terms(d + n * vec::width, keep_all);
      }
      for (; d + vec::width <= D; d += vec::width) add_terms(d, keep_all);
      if (D % vec::width) add_terms(D - vec::width, [=](Vec all) { return is_new ? all : Vec{}; });
#pragma GCC unroll 24
      for (int n = 0; n < Queries * kTogether; ++n) {
        by_lane[n / kTogether][j + n % kTogether] = sum[n / kTogether][n % kTogether];
      }
    }
    for (int g = 0; g < Queries; ++g) {
      for (int j = 0; j < kTileRows; j += vec::width) {
        vec::store(dots[g] + j, j < tile.count() ? vec::sums(by_lane[g] + j) : Vec{});
      }
    }
  }

  // Turns one query's scores into weights. A new maximum soon becomes rare.
  __attribute__((noinline)) void softmax_update(const Tile<T>& tile, int64_t g, float* dots) {
    QueryState& state = states[g];
    const auto in_tile = [&](int64_t j) -> int {
      return std::clamp<int64_t>(j - tile.keys.begin, 0, tile.count());
    };
    Vec scores[kTileRows / vec::width], tops = vec::broadcast(state.max);
    for (int x = 0; x < kTileRows / vec::width; ++x) {
      scores[x] = nan_if_infinite(vec::load(dots + x * vec::width));
      if (!tile.is_plain) {
        const int64_t j = tile.keys.begin + x * vec::width;
        if (state.mask.data) scores[x] = masked(scores[x], load_padded(state.mask, j));
        const IntVec slot = vec::lane_numbers() + x * vec::width;
        const IntVec is_seen =
            (slot >= in_tile(state.keys.begin)) & (slot < in_tile(state.keys.end));
        scores[x] = is_seen ? scores[x] : vec::broadcast(-INFINITY);
      }
      tops = vec::max(scores[x], tops);
    }
    if (vec::any(tops > state.max)) {
      const float top = vec::largest(tops), rescale = vec::exp(vec::broadcast(state.max - top))[0];
      state.sums *= rescale;
      state.max = top;
      float* out_g = out[g].data;
      for (int64_t d = 0; d < out.shape[1]; ++d) out_g[d] *= rescale;
    }
    for (int x = 0; x < kTileRows / vec::width; ++x) {
      const Vec weights = vec::exp(scores[x] - state.max);
      state.sums += weights;
      vec::store(dots + x * vec::width, weights);
    }
  }

  // out += weights v, for the lanes `wanted` of Vectors vectors of components, from d on.
  template <int Queries, int Vectors>
  __attribute__((noinline)) void blend_strip(const Tile<T>& tile, int64_t g0,
                                             const float (*weights)[kTileRows], int64_t d,
                                             IntVec wanted) {
    constexpr int kSteps = steps_in_line(Vectors), kLines = lines_in_step(Vectors);
    const int steps = ceil_div(tile.count(), kSteps);
    Prefetch prefetch = ahead.take(steps * kLines);
    Vec sum[Queries][Vectors] = {};
#pragma GCC unroll 1
    for (int j0 = 0; j0 < steps * kSteps; j0 += kSteps) {
      for (int n = 0; n < kLines; ++n) prefetch.tick();
#pragma GCC unroll 4
      for (int j = j0; j < j0 + kSteps; ++j) {
        const T* v_j = tile.v[j] + d;
        Vec v_jx[Vectors];
#pragma GCC unroll 8
        for (int x = 0; x < Vectors; ++x) v_jx[x] = vec::held(vec::load(v_j + x * vec::width));
#pragma GCC unroll 8
        for (int g = 0; g < Queries; ++g) {
          const Vec weight = vec::broadcast(weights[g][j]);
#pragma GCC unroll 8
          for (int x = 0; x < Vectors; ++x) sum[g][x] = vec::fma(weight, v_jx[x], sum[g][x]);
        }
      }
    }
#pragma GCC unroll 24
    for (int n = 0; n < Queries * Vectors; ++n) {
      float* to = out[g0 + n / Vectors].data + d + n % Vectors * vec::width;
      vec::store(to, vec::load(to) + (wanted ? sum[n / Vectors][n % Vectors] : Vec{}));
    }
  }

  template <int Queries, int Vectors = std::min(std::max(4 / Queries, 1) * kTogether, 8)>
  void blend(const Tile<T>& tile, int64_t g0, const float (*weights)[kTileRows], int64_t d = 0) {
    const int64_t Dv = out.shape[1];
    for (; v_step == 1 && d + Vectors * vec::width <= Dv; d += Vectors * vec::width) {
      blend_strip<Queries, Vectors>(tile, g0, weights, d, ~IntVec{});
    }
    if (d == Dv) return;
    if constexpr (Vectors > 1) {
      blend<Queries, Vectors / 2>(tile, g0, weights, d);
    } else if (d > 0) {
      blend_strip<Queries, 1>(tile, g0, weights, Dv - vec::width, new_lanes(Dv));
    } else {
      for (; d < Dv; ++d) {
        for (int g = 0; g < Queries; ++g) {
          float added = 0.0f;
          for (int j = 0; j < tile.count(); ++j) added += weights[g][j] * tile.v[j][d * v_step];
          out(g0 + g, d) += added;
        }
      }
    }
  }

  // Takes a padded tile into `count` queries from g0 on.
  template <int Queries = kTileQueries>
  void absorb(const Tile<T>& tile, int64_t g0, int count) {
    if constexpr (Queries > 1) {
      if (count < Queries) return absorb<Queries - 1>(tile, g0, count);
    }
    alignas(Vec) float weights[Queries][kTileRows];
    score<Queries>(tile, g0, weights);
    for (int g = 0; g < Queries; ++g) softmax_update(tile, g0 + g, weights[g]);
    blend<Queries>(tile, g0, weights);
  }
};

// Neighbouring groups, which take each tile of keys in turn.
template <class Q, class T>
struct GroupsInStep {
  Group<Q, T> first;
  int64_t count, heads;
  int64_t k_apart, v_apart;  // from one KV head to the next

  Group<Q, T> operator[](int64_t g) const {
    Group<Q, T> group = first;
    const auto move = [&](auto& view) { view = narrowed(view, 0, g * heads, heads); };
    move(group.q), move(group.mask), move(group.out), move(group.lse);
    group.k = first.k.moved(g * k_apart);
    group.v = first.v.moved(g * v_apart);
    return group;
  }
};

inline int64_t decode_scratch_vectors(int64_t rows, int64_t D, int64_t Dv) {
  return rows * (sizeof(QueryState) / sizeof(Vec) + vectors_for(D) + vectors_for(Dv));
}

// The same queries of each group, against some of their keys.
template <class Q, class T>
void decode(const GroupsInStep<Q, T>& groups, Range queries, Range keys, Partials partials,
            Vec* scratch, double* spare, Worker& worker) {
  const Group<Q, T>& first = groups.first;
  const int64_t D = first.k.size(), Dv = first.v.size();
  const int64_t count = queries.size(), rows = groups.count * count;
  const int64_t q_pitch = vectors_for(D) * vec::width, out_pitch = vectors_for(Dv) * vec::width;
  QueryState* const states = reinterpret_cast<QueryState*>(scratch);
  const View2<float> q = {reinterpret_cast<float*>(states + rows), {rows, D}, {q_pitch, 1}};
  const View2<float> out = {q.data + rows * q_pitch, {rows, Dv}, {out_pitch, 1}};
  for (int64_t g = 0, row = 0; g < groups.count; ++g) {
    const Group<Q, T> group = groups[g];
    for (int64_t query = queries.begin; query < queries.end; ++query, ++row) {
      const int64_t h = group.head(query), i = group.token(query);
      states[row] = {Vec{}, Running{}.max, group.band.keys_of(i), group.mask[h][i]};
      for (int64_t d = 0; d < D; d += vec::width) {
        vec::store(q[row].data + d, load_padded(group.q[h][i], d) * group.scale);
      }
    }
  }
  std::fill_n(out.data, rows * out_pitch, 0.0f);

  const Range plain =
      first.mask.data ? Range{0, 0} : Range{states[count - 1].keys.begin, states[0].keys.end};
  // Makes the tile after `last`, or an empty one at the end.
  const auto follow = [&](const Tile<T>& last, Tile<T>& tile) {
    tile.keys = last.keys, tile.group = last.group;
    do {
      if (++tile.group == groups.count) {
        tile.group = 0;
        tile.keys = first.first_run({tile.keys.end, keys.end}, kTileRows);
        if (worker.must_stop()) tile.keys = {};
        if (!tile.count()) return;
      }
    } while (first.mask.data && groups[tile.group].hides(queries, tile.keys));
    tile.is_plain =
        tile.count() == kTileRows && plain.begin <= tile.keys.begin && tile.keys.end <= plain.end;
    first.k.moved(tile.group * groups.k_apart).find(tile.keys, tile.k);
    first.v.moved(tile.group * groups.v_apart).find(tile.keys, tile.v);
    tile.pad();
  };
  const int64_t bytes = std::max(first.k.bytes(), first.v.bytes());
  const int passes = ceil_div(count, kTileQueries);
  const int64_t ticks = passes * kTileRows * (D + Dv) * sizeof(T) / 64;
  Prefetcher ahead;
  Tile<T> tiles[2] = {{}, {{keys.begin, keys.begin}, groups.count - 1}};
  follow(tiles[1], tiles[0]);
  for (int n = 0; tiles[n].count(); n ^= 1) {
    const Tile<T>&tile = tiles[n], &next = tiles[n ^ 1];
    follow(tile, tiles[n ^ 1]);
    ahead.clear();
    ahead.add(next.k, next.v, next.count(), bytes);
    ahead.spread_over(ticks);
    const int64_t row = tile.group * count;
    Decoder<T> decoder = {narrowed(q, 0, row, count),
                          narrowed(out, 0, row, count),
                          states + row,
                          first.k.step(),
                          first.v.step(),
                          ahead};
    for (int g0 = 0, left = passes, some; left; g0 += some, --left) {
      some = (count - g0) / left;
      decoder.absorb(tile, g0, some);
    }
  }

  for (int64_t g = 0, row = 0; g < groups.count; ++g) {
    const Group<Q, T> group = groups[g];
    for (int64_t query = queries.begin; query < queries.end; ++query, ++row) {
      const Running running = {states[row].max, vec::sum(states[row].sums)};
      if (partials.running) {
        partials.running[row] = running;
        std::copy_n(out[row].data, Dv, partials.out + row * Dv);
      } else {
        finish_query(group, query, running, out[row].data, spare, worker);
      }
    }
  }
}
// END SOLUTION
