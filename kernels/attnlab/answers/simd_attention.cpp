// out = softmax(opt.scale * q k^T) v: flash attention, with its arithmetic in register tiles.
//   q [B, Hq, Lq, D]   k [B, Hkv, Lk, D]   v [B, Hkv, Lk, Dv]   out [B, Hq, Lq, Dv]
// The tile sizes are yours to choose, so opt.tile_q and opt.tile_k may be ignored.

// BEGIN SOLUTION
// A register tile's sums fill three quarters of the registers, and its operands the rest.
constexpr int kVectors = 3, kRows = vec::registers / 4;
constexpr int kPanel = kVectors * vec::width;  // queries that go through the products together
constexpr int kKeyTile = 96;

// One number for each query of a panel, each in its own lane.
struct Lanes {
  Vec part[kVectors];
  float& operator[](int64_t query) { return reinterpret_cast<float*>(part)[query]; }
};

// Query i sees the keys 0 to visible_keys(...) - 1, which may be none.
int64_t visible_keys(int64_t i, int64_t Lq, int64_t Lk, Causal causal) {
  if (causal == Causal::none) return Lk;
  const int64_t last = causal == Causal::top_left ? i : i + Lk - Lq;
  return std::clamp<int64_t>(last + 1, 0, Lk);
}

// Rows r0 to r0 + Rows - 1 of c += a b. The sums stay in registers until they are complete.
template <int Rows>
void multiply_tile(View2<const float> a, const Lanes* b, Lanes* c, int64_t r0) {
  Vec sum[Rows][kVectors] = {};
  for (int64_t n = 0; n < a.shape[1]; ++n) {
    Vec b_n[kVectors];
    for (int x = 0; x < kVectors; ++x) b_n[x] = vec::held(b[n].part[x]);
    for (int r = 0; r < Rows; ++r) {
      const Vec a_rn = vec::broadcast(a(r0 + r, n));
      for (int x = 0; x < kVectors; ++x) sum[r][x] = vec::fma(a_rn, b_n[x], sum[r][x]);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    for (int x = 0; x < kVectors; ++x) c[r0 + r].part[x] += sum[r][x];
  }
}

// c += a b, for any number of rows.
void multiply(View2<const float> a, const Lanes* b, Lanes* c) {
  int64_t r = 0;
  for (; r + kRows <= a.shape[0]; r += kRows) multiply_tile<kRows>(a, b, c, r);
  for (; r < a.shape[0]; ++r) multiply_tile<1>(a, b, c, r);
}

// What a panel of queries remembers of the keys so far.
struct Running {
  Lanes max, sum;
  std::vector<Lanes> out;  // [Dv]
};

// Turns a tile of scores into weights, and moves the totals to the new maximum.
void weigh(Lanes* scores, int64_t keys, Running& running) {
  for (int x = 0; x < kVectors; ++x) {
    Vec new_max = running.max.part[x];
    for (int64_t j = 0; j < keys; ++j) new_max = vec::max(scores[j].part[x], new_max);
    const Vec correction = vec::exp(running.max.part[x] - new_max);
    Vec sum = running.sum.part[x] * correction;
    for (int64_t j = 0; j < keys; ++j) {
      scores[j].part[x] = vec::exp(scores[j].part[x] - new_max);
      sum += scores[j].part[x];
    }
    for (Lanes& out_d : running.out) out_d.part[x] *= correction;
    running.max.part[x] = new_max, running.sum.part[x] = sum;
  }
}

// One head's output for the panel of queries that starts at i0.
void attend_panel(View2<const float> q, View2<const float> k, View2<const float> v,
                  View2<float> out, int64_t i0, Options opt) {
  const int64_t Lq = q.shape[0], Lk = k.shape[0], D = k.shape[1], Dv = v.shape[1];
  const int64_t queries = std::min<int64_t>(kPanel, Lq - i0);
  std::vector<Lanes> q_t(D);  // spare lanes hold zeros, and their results are dropped
  for (int64_t n = 0; n < queries; ++n) {
    for (int64_t d = 0; d < D; ++d) q_t[d][n] = opt.scale * q(i0 + n, d);
  }
  Running running = {{}, {}, std::vector<Lanes>(Dv)};
  for (int n = 0; n < kPanel; ++n) running.max[n] = -FLT_MAX;  // finite, so max - max is not NaN

  const int64_t needed = visible_keys(i0 + queries - 1, Lq, Lk, opt.causal);
  for (int64_t j0 = 0; j0 < needed; j0 += kKeyTile) {
    const int64_t keys = std::min<int64_t>(kKeyTile, needed - j0);
    Lanes scores[kKeyTile];
    std::fill_n(scores, keys, Lanes{});
    multiply({k[j0].data, {keys, D}, {k.stride[0], k.stride[1]}}, q_t.data(), scores);
    for (int64_t n = 0; n < queries; ++n) {
      const int64_t seen = visible_keys(i0 + n, Lq, Lk, opt.causal) - j0;
      if (seen >= keys) break;  // and so does every later query
      for (int64_t j = std::max<int64_t>(seen, 0); j < keys; ++j) scores[j][n] = -INFINITY;
    }
    weigh(scores, keys, running);
    multiply({v[j0].data, {Dv, keys}, {v.stride[1], v.stride[0]}}, scores, running.out.data());
  }

  for (int64_t n = 0; n < queries; ++n) {
    const float inverse = running.sum[n] == 0.0f ? 0.0f : 1.0f / running.sum[n];
    for (int64_t d = 0; d < Dv; ++d) out(i0 + n, d) = running.out[d][n] * inverse;
  }
}
// END SOLUTION

void simd_attention(View4<const float> q, View4<const float> k, View4<const float> v,
                    View4<float> out, Options opt) {
  const int64_t B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3];
  const int64_t Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3];
  // BEGIN SOLUTION
#pragma omp parallel for collapse(3) schedule(dynamic)
  for (int64_t b = 0; b < B; ++b) {
    for (int64_t h = 0; h < Hq; ++h) {
      for (int64_t i0 = 0; i0 < Lq; i0 += kPanel) {
        const int64_t h_kv = h / (Hq / Hkv);
        attend_panel(q[b][h], k[b][h_kv], v[b][h_kv], out[b][h], i0, opt);
      }
    }
  }
  // END SOLUTION
}
