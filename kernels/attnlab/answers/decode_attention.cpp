// One new query for each head, against a KV cache of float, float16 or bfloat16.
//   q [B, Hq, D]   k [B, Hkv, Lk, D]   v [B, Hkv, Lk, Dv]   out [B, Hq, Dv]   lse [B, Hq]
// lse takes the log-sum-exp of the scaled scores. Of opt, only opt.scale is used.
#include <attnlab/narrow.h>

// BEGIN SOLUTION
// One query's online softmax over some of the keys.
struct Partial {
  float max = -INFINITY;   // the largest score
  float sum = 0.0f;        // of exp(score - max)
  std::vector<float> out;  // the sum of exp(score - max) * v
};

// Takes one key into one query's state.
template <class T>
void absorb_key(View1<const float> q_h, View1<const T> k_j, View1<const T> v_j, float scale,
                Partial& partial) {
  float dot = 0.0f;
  for (int64_t d = 0; d < q_h.shape[0]; ++d) dot += q_h(d) * k_j(d);
  const float score = scale * dot;
  if (score == -INFINITY) return;  // its weight is 0, but -inf - -inf is NaN
  if (score > partial.max) {
    const float correction = std::exp(partial.max - score);
    partial.max = score;
    partial.sum *= correction;
    for (float& value : partial.out) value *= correction;
  }
  const float weight = std::exp(score - partial.max);
  partial.sum += weight;
  for (int64_t d = 0; d < v_j.shape[0]; ++d) partial.out[d] += weight * v_j(d);
}

// Joins the states of one query's parts into its output, and returns its log-sum-exp.
float merge_parts(const Partial* partials, int64_t parts, View1<float> out_h) {
  float top = -INFINITY, total = 0.0f;
  for (int64_t p = 0; p < parts; ++p) top = std::max(top, partials[p].max);
  for (int64_t d = 0; d < out_h.shape[0]; ++d) out_h(d) = 0.0f;
  if (top == -INFINITY) return -INFINITY;  // the cache is empty
  for (int64_t p = 0; p < parts; ++p) {
    const float factor = std::exp(partials[p].max - top);
    total += factor * partials[p].sum;
    for (int64_t d = 0; d < out_h.shape[0]; ++d) out_h(d) += factor * partials[p].out[d];
  }
  for (int64_t d = 0; d < out_h.shape[0]; ++d) out_h(d) /= total;
  return top + std::log(total);
}
// END SOLUTION

template <class T>
void decode_attention(View3<const float> q, View4<const T> k, View4<const T> v, View3<float> out,
                      View2<float> lse, Options opt) {
  const int64_t B = q.shape[0], Hq = q.shape[1], D = q.shape[2];
  const int64_t Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3];
  // BEGIN SOLUTION
  // The keys are cut into a part for each thread, so that even one KV head keeps them all busy.
  const int64_t group = Hq / Hkv, parts = omp_get_max_threads();
  std::vector<Partial> partials(B * Hq * parts);  // [B, Hq, parts]

#pragma omp parallel for collapse(3)
  for (int64_t b = 0; b < B; ++b) {
    for (int64_t h_kv = 0; h_kv < Hkv; ++h_kv) {
      for (int64_t p = 0; p < parts; ++p) {
        const int64_t h0 = h_kv * group;
        const View2<const float> q_b = q[b];
        const View2<const T> k_bh = k[b][h_kv], v_bh = v[b][h_kv];
        std::vector<Partial> own(group, {-INFINITY, 0.0f, std::vector<float>(Dv)});
        // Keys outside, heads inside: the whole group uses a key while it is in the cache.
        for (int64_t j = Lk * p / parts; j < Lk * (p + 1) / parts; ++j) {
          for (int64_t g = 0; g < group; ++g) {
            absorb_key(q_b[h0 + g], k_bh[j], v_bh[j], opt.scale, own[g]);
          }
        }
        for (int64_t g = 0; g < group; ++g) partials[(b * Hq + h0 + g) * parts + p] = own[g];
      }
    }
  }

  for (int64_t b = 0; b < B; ++b) {
    for (int64_t h = 0; h < Hq; ++h) {
      lse(b, h) = merge_parts(&partials[(b * Hq + h) * parts], parts, out[b][h]);
    }
  }
  // END SOLUTION
}
INSTANTIATE(decode_attention, float, float16, bfloat16);
