// The online softmax of the heads that share a KV head, one query each, on vector instructions.
//
// A vector's lanes are neighbouring components. A tile is a list of pointers to rows, so the same
// loops serve a contiguous cache (simd_decode), pages (simd_paged) and chosen keys (simd_sparq).
#include <attnlab/narrow.h>

// BEGIN SOLUTION
constexpr int kTileRows = 32;
constexpr int kTilesAhead = 2;  // of the one in use, when memory is asked for its rows
constexpr int kRing = 8;       // tiles that have been made, and have had their addresses translated
constexpr int kTileHeads = 4;  // heads that use a vector of k or v while it is in a register
constexpr int kTogether = vec::registers / 2 / kTileHeads;  // keys, or vectors of v, beside them

// Into L2, which can wait for several times as many lines at once as L1.
ATTNLAB_INLINE void ask_for(const void* address) { __builtin_prefetch(address, 0, 2); }

template <class T>
struct Tile {
  int count = 0;
  const T *k[kTileRows], *v[kTileRows];
  float bias[kTileRows];

  void add(const T* k_row, const T* v_row, float added_to_score = 0.0f) {
    k[count] = k_row, v[count] = v_row, bias[count++] = added_to_score;
  }

  // Takes a full tile's rows from its four quarters in turn. Where those are pages of their own,
  // the processor's prefetcher then follows four streams at once.
  void deal() {
    if (count < kTileRows) return;
    const Tile in_order = *this;
    for (int j = 0; j < kTileRows; ++j) {
      const int from = j % 4 * (kTileRows / 4) + j / 4;
      k[j] = in_order.k[from], v[j] = in_order.v[from], bias[j] = in_order.bias[from];
    }
  }

  // Spare rows repeat the last, and are hidden.
  void pad() {
    for (int j = count; j < kTileRows; ++j) k[j] = k[j - 1], v[j] = v[j - 1], bias[j] = -INFINITY;
  }
};

// A row that is no whole number of vectors ends with one that overlaps the vector before it. These
// are the lanes of that vector that are new.
inline IntVec new_lanes(int64_t size) {
  return vec::lane_numbers() >= int(vec::width - size % vec::width);
}

// One head's softmax so far, beside its running output.
struct Running {
  Vec sums = {};  // of the weights, a part in each lane
  float max = -FLT_MAX;
};

template <class T>
struct Decoder {
  View2<const float> q;    // [heads, D]
  View2<float> out;        // [heads, Dv], which starts as zeros
  Running* running;        // [heads]
  int64_t k_step, v_step;  // between the components of a row
  float scale;
  float shrink;  // of every weight, so that they sum to at most 1 and `out` cannot overflow

  // Gives each head's dot products with the tile's keys. Each load of k asks for the same place in
  // a later tile, so memory stays busy, however the rows are scattered.
  template <int Heads>
  void score(const Tile<T>& tile, const Tile<T>& ahead, int64_t g0,
             float (*dots)[kTileRows]) const {
    const int64_t D = q.shape[1];
    if (k_step != 1 || D < vec::width) {
      for (int g = 0; g < Heads; ++g) {
        std::fill_n(dots[g], kTileRows, 0.0f);
        for (int64_t d = 0; d < D; ++d) {
          for (int j = 0; j < tile.count; ++j) dots[g][j] += q(g0 + g, d) * tile.k[j][d * k_step];
        }
      }
      return;
    }
    const IntVec is_new = new_lanes(D);
    const float* q_g = q[g0].data;
    Vec by_lane[Heads][kTileRows];
    for (int j = 0; j < kTileRows; j += kTogether) {
      Vec sum[Heads][kTogether] = {};
      const auto add_terms = [&](int64_t d, auto keep) __attribute__((always_inline)) {
        Vec q_d[Heads];
#pragma GCC unroll 4
        for (int g = 0; g < Heads; ++g)
          q_d[g] = vec::held(keep(vec::load(q_g + g * q.stride[0] + d)));
#pragma GCC unroll 4
        for (int x = 0; x < kTogether; ++x) {
          ask_for(ahead.k[j + x] + d);
          const Vec k_d = keep(vec::load(tile.k[j + x] + d));
#pragma GCC unroll 4
          for (int g = 0; g < Heads; ++g) sum[g][x] = vec::fma(q_d[g], k_d, sum[g][x]);
        }
      };
      for (int64_t d = 0; d + vec::width <= D; d += vec::width) {
        add_terms(d, [](Vec all) { return all; });
      }
      if (D % vec::width) add_terms(D - vec::width, [=](Vec all) { return is_new ? all : Vec{}; });
#pragma GCC unroll 16
      for (int n = 0; n < Heads * kTogether; ++n) {
        by_lane[n / kTogether][j + n % kTogether] = sum[n / kTogether][n % kTogether];
      }
    }
    for (int g = 0; g < Heads; ++g) {
      for (int j = 0; j < kTileRows; j += vec::width) {
        vec::store(dots[g] + j, vec::sums(by_lane[g] + j));
      }
    }
  }

  // Turns one head's dot products into weights. A new maximum soon becomes rare.
  void softmax_update(const Tile<T>& tile, int64_t g, float* dots) {
    Vec scores[kTileRows / vec::width], tops = vec::broadcast(running[g].max);
    for (int x = 0; x < kTileRows / vec::width; ++x) {
      const Vec bias = vec::load(tile.bias + x * vec::width);
      scores[x] = bias == -INFINITY ? bias : vec::load(dots + x * vec::width) * scale + bias;
      tops = vec::max(scores[x], tops);
    }
    if (const float top = vec::largest(tops); top > running[g].max) {
      const float correction = vec::exp(vec::broadcast(running[g].max - top))[0];
      running[g] = {running[g].sums * correction, top};
      float* out_g = out[g].data;
      for (int64_t d = 0; d < out.shape[1]; ++d) out_g[d] *= correction;
    }
    for (int x = 0; x < kTileRows / vec::width; ++x) {
      const Vec weights = vec::exp(scores[x] - running[g].max) * shrink;
      running[g].sums += weights;
      vec::store(dots + x * vec::width, weights);
    }
  }

  // out += weights v, for the lanes `wanted` of Vectors vectors of components, from d on.
  template <int Heads, int Vectors>
  ATTNLAB_INLINE void blend_strip(const Tile<T>& tile, const Tile<T>& ahead, int64_t g0,
                                  const float (*weights)[kTileRows], int64_t d, IntVec wanted) {
    Vec sum[Heads][Vectors] = {};
#pragma GCC unroll 1
    for (int j = 0; j < tile.count; ++j) {
#pragma GCC unroll 8
      for (int x = 0; x < Vectors; ++x) {
        if (x * vec::width * sizeof(T) % 64 == 0) ask_for(ahead.v[j] + d + x * vec::width);
        const Vec v_jx = vec::load(tile.v[j] + d + x * vec::width);
#pragma GCC unroll 4
        for (int g = 0; g < Heads; ++g) {
          sum[g][x] = vec::fma(vec::broadcast(weights[g][j]), v_jx, sum[g][x]);
        }
      }
    }
#pragma GCC unroll 16
    for (int n = 0; n < Heads * Vectors; ++n) {
      float* to = out[g0 + n / Vectors].data + d + n % Vectors * vec::width;
      vec::store(to, vec::load(to) + (wanted ? sum[n / Vectors][n % Vectors] : Vec{}));
    }
  }

  template <int Heads, int Vectors = (Heads > 2 ? kTogether : 2 * kTogether)>
  void blend(const Tile<T>& tile, const Tile<T>& ahead, int64_t g0,
             const float (*weights)[kTileRows], int64_t d = 0) {
    const int64_t Dv = out.shape[1];
    for (; v_step == 1 && d + Vectors * vec::width <= Dv; d += Vectors * vec::width) {
      blend_strip<Heads, Vectors>(tile, ahead, g0, weights, d, ~IntVec{});
    }
    if (d == Dv) return;
    if constexpr (Vectors > 1) {
      blend<Heads, Vectors / 2>(tile, ahead, g0, weights, d);
    } else if (d > 0) {
      blend_strip<Heads, 1>(tile, ahead, g0, weights, Dv - vec::width, new_lanes(Dv));
    } else {
      for (; d < Dv; ++d) {
        for (int g = 0; g < Heads; ++g) {
          float added = 0.0f;
          for (int j = 0; j < tile.count; ++j) added += weights[g][j] * tile.v[j][d * v_step];
          out(g0 + g, d) += added;
        }
      }
    }
  }

  // Takes a padded tile into the heads from g0 on. `ahead` is one that will follow it.
  template <int Heads = kTileHeads>
  void absorb(const Tile<T>& tile, const Tile<T>& ahead, int64_t g0 = 0) {
    for (; g0 + Heads <= q.shape[0]; g0 += Heads) {
      alignas(Vec) float weights[Heads][kTileRows];
      score<Heads>(tile, ahead, g0, weights);
      for (int g = 0; g < Heads; ++g) softmax_update(tile, g0 + g, weights[g]);
      blend<Heads>(tile, ahead, g0, weights);
    }
    if constexpr (Heads > 1) {
      if (g0 < q.shape[0]) absorb<Heads - 1>(tile, ahead, g0);
    }
  }
};

// A power of two, so that it rounds nothing.
inline float shrink_for(int64_t keys) { return std::ldexp(1.0f, -1 - std::ilogb(keys + 1.0f)); }

// fill(n, tile) makes tile n, which may stay empty. use(n, tile, ahead) is called for each of the
// others. A scattered page's first line takes far longer than the rest, so a few lines of each tile
// are asked for as soon as it is made.
template <class T, class Fill, class Use>
void for_each_tile(int64_t count, Fill fill, Use use) {
  Tile<T> tiles[kRing];
  int64_t numbers[kRing], made = 0, n = 0;
  for (int64_t used = 0;; ++used) {
    for (; n < count && made < used + kRing; ++n) {
      Tile<T>& tile = tiles[made % kRing];
      tile.count = 0;
      fill(n, tile);
      if (!tile.count) continue;
      tile.pad();
      for (int j = 0; j < tile.count; j += 2) ask_for(tile.k[j]), ask_for(tile.v[j]);
      numbers[made++ % kRing] = n;
    }
    if (used == made) return;
    use(numbers[used % kRing], tiles[used % kRing],
        tiles[std::min(used + kTilesAhead, made - 1) % kRing]);
  }
}

template <class T>
View2<T> some_rows(View2<T> all, int64_t first, int64_t count) {
  return {all[first].data, {count, all.shape[1]}, {all.stride[0], all.stride[1]}};
}
// END SOLUTION
