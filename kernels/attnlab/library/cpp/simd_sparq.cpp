// sparq_attention, on threads, vector instructions and simd_decoder's loops.
//   q [B, Hq, D]   k [B, Hkv, Lk, D]   k_t [B, Hkv, D, Lk]   v [B, Hkv, Lk, Dv]   out [B, Hq, Dv]
//   v_mean [B, Hkv, Dv] has no data unless weight is to be reallocated.
// 1 <= r <= D and 0 <= local <= top_k < Lk. The rows of q and out are contiguous.
#include <memory>
#include <optional>

#include "simd_decoder"
#include "simd_top"

// BEGIN SOLUTION
constexpr float kTinyWeight = 1e-30f;

// Adds the terms n to n + Rows - 1 of estimate_scores. The last keys go through the same arithmetic
// as the others, so that equal keys tie.
template <int Rows, class T>
void add_rows(View2<const T> k_t, const int64_t* components, View2<const float> factors, int64_t n,
              View2<float> s) {
  constexpr int64_t kStretch = 512;  // of a row, which stays in L1 for the other heads
  const int64_t Lk = k_t.shape[1];
  for (int64_t j0 = 0; j0 < Lk; j0 += kStretch) {
    for (int64_t g = 0; g < s.shape[0]; ++g) {
      const T* rows[Rows];
      float factor[Rows], *s_g = s[g].data;
      for (int x = 0; x < Rows; ++x) {
        rows[x] = k_t[components[n + x]].data;
        factor[x] = factors(g, n + x);
      }
      for (int64_t j = j0; j < std::min(j0 + kStretch, Lk); j += vec::width) {
        Vec sum = n ? vec::load(s_g + j) : Vec{};
        for (int x = 0; x < Rows; ++x) {
          __builtin_prefetch(rows[x] + j + 2048 / sizeof(T), 0, 2);
          sum += load_padded<T>({rows[x], {Lk}, {1}}, j) * factor[x];
        }
        vec::store(s_g + j, sum);
      }
    }
  }
}

// s[g][j] = the sum over n of factors[g][n] * k_t(components[n], j). The rows of k_t are taken four
// at a time, as the CPU prefetches only so many streams.
template <class T>
void estimate_scores(View2<const T> k_t, const std::vector<int64_t>& components,
                     View2<const float> factors, View2<float> s) {
  const int64_t r = components.size(), Lk = k_t.shape[1], heads = s.shape[0];
  if (k_t.stride[1] == 1) {
    for (int64_t n = 0; n + 4 <= r; n += 4) add_rows<4>(k_t, components.data(), factors, n, s);
    for (int64_t n = r / 4 * 4; n < r; ++n) add_rows<1>(k_t, components.data(), factors, n, s);
    return;
  }
  for (int64_t j = 0; j < Lk; ++j) {
    for (int64_t g = 0; g < heads; ++g) {
      float sum = 0.0f;
      for (int64_t n = 0; n < r; ++n) sum += k_t(components[n], j) * factors(g, n);
      s(g, j) = sum;
    }
  }
}

// Step 1, and step 2 up to its softmax, for one group. The rows of s are padded with -inf.
template <class T>
void estimate(View2<const float> q, View2<const T> k_t, int64_t r, View2<float> s) {
  const int64_t heads = q.shape[0], D = q.shape[1], Lk = k_t.shape[1];
  std::vector<float> sizes(D), factors(heads * r);
  for (int64_t g = 0; g < heads; ++g) {
    for (int64_t d = 0; d < D; ++d) sizes[d] += std::abs(q(g, d));
  }
  for (float& size : sizes) size = std::isnan(size) ? INFINITY : size;  // so that it shows
  const std::vector<int64_t> components = top_of(sizes.data(), D, r);
  for (int64_t g = 0; g < heads; ++g) {
    double kept = 0.0, whole = 0.0;
    for (int64_t d : components) kept += std::abs(q(g, d));
    for (int64_t d = 0; d < D; ++d) whole += std::abs(q(g, d));
    const double tau = kept == 0.0 ? 1.0 : std::sqrt(D * kept / whole);
    for (int64_t n = 0; n < r; ++n) factors[g * r + n] = q(g, components[n]) / tau;
  }
  estimate_scores(k_t, components, {factors.data(), {heads, r}, {r, 1}}, s);
  for (int64_t g = 0; g < heads; ++g) std::fill(s[g].data + Lk, s[g].data + s.shape[1], -INFINITY);
}

// The largest of a whole number of vectors, or NaN where a softmax of them would be NaN.
float largest_score(const float* row, int64_t size) {
  Vec tops = vec::broadcast(-INFINITY);
  IntVec is_sound = ~IntVec{};
  for (int64_t j = 0; j < size; j += vec::width) {
    tops = vec::max(vec::load(row + j), tops);
    is_sound &= vec::load(row + j) < INFINITY;
  }
  const float top = vec::largest(tops);
  return vec::any(~is_sound) || top == -INFINITY ? NAN : top;
}

// A softmax in place, over a whole number of vectors, which is also added to `wanted`.
void add_softmax(float* row, int64_t size, float top, float* wanted) {
  Vec sums = {};
  for (int64_t j = 0; j < size; j += vec::width) {
    const Vec weights = vec::exp(vec::load(row + j) - top);
    vec::store(row + j, weights);
    sums += weights;
  }
  const float inverse = 1.0f / vec::sum(sums);
  for (int64_t j = 0; j < size; j += vec::width) {
    vec::store(row + j, vec::load(row + j) * inverse);
    vec::store(wanted + j, vec::load(wanted + j) + vec::load(row + j));
  }
}

// Too small a weight has lost its digits, so those are replaced by their logarithms, which are
// negative and keep their order. `scores` are the estimates before their softmax.
void rank_tiny_weights(View2<const float> scores, float* wanted) {
  const int64_t heads = scores.shape[0], size = scores.shape[1];
  std::vector<double> lse(heads);
  for (int64_t g = 0; g < heads; ++g) {
    const double top = largest_score(scores[g].data, size);
    for (int64_t j = 0; j < size; ++j) lse[g] += std::exp(scores(g, j) - top);
    lse[g] = top + std::log(lse[g]);
  }
  for (int64_t j = 0; j < size; ++j) {
    if (wanted[j] >= kTinyWeight) continue;
    double top = -DBL_MAX, sum = 0.0;
    for (int64_t g = 0; g < heads; ++g) top = std::max(top, scores(g, j) - lse[g]);
    for (int64_t g = 0; g < heads; ++g) sum += std::exp(scores(g, j) - lse[g] - top);
    wanted[j] = top + std::log(sum);
  }
}

// The `count` best of the first `candidates` keys, or nothing if a NaN has spoilt the estimates.
// With `needs_weights`, s is left holding those. One head's scores are in the order of its weights.
template <class T>
std::optional<std::vector<int64_t>> choose(View2<const float> q, View2<const T> k_t, int64_t r,
                                           int64_t candidates, int64_t count, bool needs_weights,
                                           View2<float> s, float* wanted) {
  const int64_t heads = s.shape[0], padded = s.shape[1];
  estimate(q, k_t, r, s);
  if (heads == 1 && !needs_weights) {
    if (std::isnan(largest_score(s.data, padded))) return {};
    return top_of(s.data, candidates, count);
  }
  const auto add_softmaxes = [&] {
    for (int64_t g = 0; g < heads; ++g) {
      add_softmax(s[g].data, padded, largest_score(s[g].data, padded), wanted);
    }
  };
  std::fill_n(wanted, padded, 0.0f);
  add_softmaxes();
  if (std::isnan(wanted[0])) return {};
  std::vector<int64_t> best = top_of(wanted, candidates, count);
  if (std::any_of(best.begin(), best.end(), [=](int64_t j) { return wanted[j] < kTinyWeight; })) {
    estimate(q, k_t, r, s);
    rank_tiny_weights(s, wanted);
    best = top_of(wanted, candidates, count);
    add_softmaxes();
  }
  return best;
}

// The chosen keys are pages of one row each.
template <class T>
void attend_to(View2<const float> q, View2<const T> k, View2<const T> v,
               const std::vector<int64_t>& positions, View2<float> out, Worker& worker) {
  const int64_t heads = q.shape[0], count = positions.size(), D = q.shape[1], Dv = out.shape[1];
  const auto with_one_row = []<class U>(View2<U> x) -> View3<U> {
    return {x.data, {x.shape[0], 1, x.shape[1]}, {x.stride[0], 0, x.stride[1]}};
  };
  const Group<float, T> group = {.q = with_one_row(q),
                                 .k = {with_one_row(k), positions.data()},
                                 .v = {with_one_row(v), positions.data()},
                                 .out = with_one_row(out),
                                 .band = {count, count, count},
                                 .scale = 1.0f / std::sqrt(float(D))};
  std::vector<Vec> scratch(decode_scratch_vectors(heads, D, Dv));
  std::vector<double> spare(Dv);
  decode<float, T>({group, 1, heads}, {0, heads}, {0, count}, {}, scratch.data(), spare.data(),
                   worker);
}
// END SOLUTION

template <class T>
bool simd_sparq(View3<const float> q, View4<const T> k, View4<const T> k_t, View4<const T> v,
                View3<const float> v_mean, View3<float> out, int64_t r, int64_t top_k,
                int64_t local) {
  // BEGIN SOLUTION
  const int64_t B = q.shape[0], Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3];
  const int64_t group = q.shape[1] / Hkv, vectors = vectors_for(Lk);
  const int64_t padded = vectors * vec::width, each = (group + 1) * vectors;
  const int threads = B * Hkv == 1 ? 1 : omp_get_max_threads();
  const std::unique_ptr<Vec[]> scratch(new Vec[threads * each]);

  return run_tasks(B * Hkv, threads, [&](int64_t task, Worker& worker) {
    const int64_t b = task / Hkv, h_kv = task % Hkv;
    float* wanted = reinterpret_cast<float*>(&scratch[worker.number * each]);
    const View2<float> s = {wanted + padded, {group, padded}, {padded, 1}};
    const View2<const float> q_g = narrowed(q[b], 0, h_kv * group, group);
    const View2<float> out_g = narrowed(out[b], 0, h_kv * group, group);
    auto positions =
        choose(q_g, k_t[b][h_kv], r, Lk - local, top_k - local, v_mean.data, s, wanted);
    if (!positions) {
      for (int64_t g = 0; g < group; ++g) std::fill_n(out_g[g].data, Dv, NAN);
      return;
    }
    for (int64_t j = Lk - local; j < Lk; ++j) positions->push_back(j);
    attend_to(q_g, k[b][h_kv], v[b][h_kv], *positions, out_g, worker);

    for (int64_t g = 0; v_mean.data && g < group; ++g) {
      float alpha = 0.0f;
      for (int64_t j : *positions) alpha += s(g, j);
      for (int64_t d = 0; d < Dv; ++d) {
        out_g(g, d) = alpha * out_g(g, d) + (1.0f - alpha) * v_mean(b, h_kv, d);
      }
    }
  });
  // END SOLUTION
}
