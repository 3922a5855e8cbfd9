#include <algorithm>
#include <numeric>
#include <vector>

namespace {

struct Interval {
  int64_t first, last;  // half open
  [[nodiscard]] constexpr auto size() const { return last - first; }
};

template <class F>
void for_each_chunk(int64_t length, int64_t chunk, F&& body) {
  for (int64_t at = 0; at < length; at += chunk) body(Interval{at, std::min(at + chunk, length)});
}

class RunningSoftmax {
 public:
  explicit RunningSoftmax(int64_t width) : acc_(width) {}

  template <class Value>
  void absorb(const std::vector<float>& scores, Value&& value) {
    if (scores.empty()) return;
    const auto peak = std::max(peak_, *std::max_element(scores.begin(), scores.end()));
    const auto decay = std::exp(peak_ - peak);
    mass_ *= decay;
    for (auto& x : acc_) x *= decay;
    for (size_t n = 0; n < scores.size(); ++n) {
      const auto weight = std::exp(scores[n] - peak);
      mass_ += weight;
      for (size_t d = 0; d < acc_.size(); ++d) acc_[d] += weight * value(n, d);
    }
    peak_ = peak;
  }

  [[nodiscard]] float operator[](int64_t d) const { return mass_ > 0 ? acc_[d] / mass_ : 0.0f; }

 private:
  float peak_{-std::numeric_limits<float>::infinity()};
  float mass_{};
  std::vector<float> acc_;
};

}  // namespace

void flash_attention(View4<const float> q, View4<const float> k, View4<const float> v,
                     View4<float> out, Options opt) {
  const int64_t B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3];
  const int64_t Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3];

  const auto horizon = [&](int64_t i) -> int64_t {
    if (opt.causal == Causal::none) return Lk;
    const auto shift = opt.causal == Causal::bottom_right ? Lk - Lq : 0;
    return std::clamp<int64_t>(i + shift + 1, 0, Lk);
  };

  std::vector<float> scores;
  for (int64_t b = 0; b < B; ++b) {
    for (int64_t h = 0; h < Hq; ++h) {
      const auto kv = h / (Hq / Hkv);
      const auto score = [&](int64_t i, int64_t j) {
        auto dot = 0.0f;
        for (int64_t d = 0; d < D; ++d) dot += q(b, h, i, d) * k(b, kv, j, d);
        return opt.scale * dot;
      };
      for_each_chunk(Lq, opt.tile_q, [&](Interval rows) {
        std::vector<RunningSoftmax> states(rows.size(), RunningSoftmax{Dv});
        for_each_chunk(horizon(rows.last - 1), opt.tile_k, [&](Interval cols) {
          for (auto i = rows.first; i < rows.last; ++i) {
            const auto stop = std::min(cols.last, horizon(i));
            scores.clear();
            for (auto j = cols.first; j < stop; ++j) scores.push_back(score(i, j));
            // The bug is in the next line.
            auto state = states[i - rows.first];
            state.absorb(scores, [&](int64_t n, int64_t d) { return v(b, kv, cols.first + n, d); });
          }
        });
        for (auto i = rows.first; i < rows.last; ++i)
          for (int64_t d = 0; d < Dv; ++d) out(b, h, i, d) = states[i - rows.first][d];
      });
    }
  }
}
