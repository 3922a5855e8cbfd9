// Attention for one query a head, with the keys split among threads.
//   q [B, Hq, D]   k [B, Hkv, Lk, D]   v [B, Hkv, Lk, Dv]   out [B, Hq, Dv]   lse [B, Hq]
//   mask [B, Hq, Lk] is additive. It and lse may have no data. The rows of q and out are
//   contiguous.
#include <memory>

#include "simd_decoder"

// BEGIN SOLUTION
constexpr int64_t kShortestPart = 256;  // fewer keys are not worth another thread's while
constexpr int64_t kPageBytes = 4096;

// Some keys of one sequence, for the heads from h0 on.
struct Part {
  int64_t b, h0, j0, j_end;
};

// Merges the states that `parts` parts left for one head, which lie `heads` apart. Maxima and sums
// are merged separately: beside a huge maximum, a log-sum-exp would lose the sum.
float merge_parts(const Running* states, const float* outs, int64_t parts, int64_t heads,
                  float shrink, View1<float> out) {
  const int64_t Dv = out.shape[0];
  float top = -FLT_MAX, total = 0.0f;
  for (int64_t p = 0; p < parts; ++p) top = std::max(top, states[p * heads].max);
  const auto correction = [&](int64_t p) { return std::exp(states[p * heads].max - top); };
  for (int64_t p = 0; p < parts; ++p) total += vec::sum(states[p * heads].sums) * correction(p);
  std::fill_n(out.data, Dv, 0.0f);
  for (int64_t p = 0; p < parts; ++p) {
    const float factor = total == 0.0f ? 0.0f : correction(p) / total;
    for (int64_t d = 0; d < Dv; ++d) out.data[d] += factor * outs[p * heads * Dv + d];
  }
  return top + std::log(total / shrink);
}

// Cuts the sequences into parts of like length, several for each thread, and merges their states.
// `group` heads share their keys, and fill(b, h, j0, j_end, tile) adds those of the group that
// starts at head h. k and v are given for their strides. With `interleaved`, the heads of a few
// keys are neighbours in memory, so a part takes them all.
template <class T, class Fill>
void decode_in_parts(View3<const float> q, View4<const T> k, View4<const T> v,
                     const std::vector<int64_t>& lengths, int64_t group, bool interleaved,
                     float scale, Fill fill, View3<float> out, View2<float> lse) {
  const int64_t B = q.shape[0], Hq = q.shape[1], Dv = out.shape[2];
  if (B * Hq == 0) return;
  const int64_t heads = interleaved ? Hq : group, groups = heads / group;
  int64_t keys = 0;
  for (int64_t length : lengths) keys += length * (Hq / group);
  const int64_t wanted = (groups > 1 ? 6 : 16) * omp_get_max_threads();  // each costs a merge
  const int64_t share = std::max(kShortestPart, keys / wanted) / groups;
  const int64_t longest = (share / kTileRows + 1) * kTileRows;
  const float shrink = shrink_for(longest);

  std::vector<Part> parts;
  std::vector<size_t> starts = {0};
  for (int64_t b = 0; b < B; ++b) {
    for (int64_t h0 = 0; h0 < Hq; h0 += heads) {
      for (int64_t j0 = 0; j0 == 0 || j0 < lengths[b]; j0 += longest) {
        parts.push_back({b, h0, j0, std::min(j0 + longest, lengths[b])});
      }
      starts.push_back(parts.size());
    }
  }
  std::vector<Running> states(parts.size() * heads);
  const std::unique_ptr<float[]> outs(new float[parts.size() * heads * Dv]);
  // A part is worked on a page away from any other thread's, or cores would fight over its lines.
  const int64_t states_apart = heads + kPageBytes / sizeof(Running);
  const int64_t outs_apart = (heads * Dv + kPageBytes / sizeof(float)) / vec::width + 1;
  const int threads = keys > kShortestPart ? omp_get_max_threads() : 1;
  std::vector<Running> all_running(threads * states_apart);
  std::vector<Vec> all_outs(threads * outs_apart);

#pragma omp parallel if (threads > 1)
  {
    Running* running = &all_running[omp_get_thread_num() * states_apart];
    float* running_out = reinterpret_cast<float*>(&all_outs[omp_get_thread_num() * outs_apart]);
#pragma omp for schedule(dynamic)
    for (size_t p = 0; p < parts.size(); ++p) {
      const Part part = parts[p];
      const auto make = [&](int64_t n, Tile<T>& tile) {
        const int64_t j0 = part.j0 + n / groups * kTileRows;
        fill(part.b, part.h0 + n % groups * group, j0, std::min(j0 + kTileRows, part.j_end), tile);
        if (kTileRows / 4 * Dv * sizeof(T) >= kPageBytes) tile.deal();
      };
      const auto use = [&](int64_t n, const Tile<T>& tile, const Tile<T>& ahead) {
        const int64_t h = n % groups * group;
        const View2<const float> q_g = some_rows(q[part.b], part.h0 + h, group);
        const View2<float> out_g = {running_out + h * Dv, {group, Dv}, {Dv, 1}};
        Decoder<T> decoder = {q_g, out_g, running + h, k.stride[3], v.stride[3], scale, shrink};
        decoder.absorb(tile, ahead);
      };
      std::fill_n(running, heads, Running{});
      std::fill_n(running_out, heads * Dv, 0.0f);
      for_each_tile<T>((part.j_end - part.j0 + kTileRows - 1) / kTileRows * groups, make, use);
      std::copy_n(running, heads, &states[p * heads]);
      std::copy_n(running_out, heads * Dv, outs.get() + p * heads * Dv);
    }
#pragma omp for collapse(2) nowait
    for (size_t n = 1; n < starts.size(); ++n) {
      for (int64_t h = 0; h < heads; ++h) {
        const Part part = parts[starts[n - 1]];
        const int64_t at = starts[n - 1] * heads + h, count = starts[n] - starts[n - 1];
        const float merged = merge_parts(&states[at], outs.get() + at * Dv, count, heads, shrink,
                                         out[part.b][part.h0 + h]);
        if (lse.data) lse(part.b, part.h0 + h) = merged;
      }
    }
  }
}
// END SOLUTION

template <class T>
void simd_decode(View3<const float> q, View4<const T> k, View4<const T> v, View3<float> out,
                 View2<float> lse, View3<const float> mask, Options opt) {
  // BEGIN SOLUTION
  const int64_t shared = q.shape[1] / k.shape[1];
  // A hidden key never enters a tile, so heads with masks of their own cannot share tiles.
  const int64_t group = mask.data && mask.stride[1] ? 1 : shared;
  const auto fill = [&](int64_t b, int64_t h, int64_t j0, int64_t j_end, Tile<T>& tile) {
    const View2<const T> k_bh = k[b][h / shared], v_bh = v[b][h / shared];
    for (int64_t j = j0; j < j_end; ++j) {
      const float bias = mask.data ? mask(b, h, j) : 0.0f;
      if (bias != -INFINITY) tile.add(k_bh[j].data, v_bh[j].data, bias);
    }
  };
  const std::vector<int64_t> lengths(q.shape[0], k.shape[2]);
  decode_in_parts(q, k, v, lengths, group, k.stride[1] < k.stride[2], opt.scale, fill, out, lse);
  // END SOLUTION
}
