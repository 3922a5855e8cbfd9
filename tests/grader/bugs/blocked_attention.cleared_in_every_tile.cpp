struct Range {
  int64_t lo, hi;
};

// Cuts 0..length into pieces of at most `size`.
std::vector<Range> cut(int64_t length, int64_t size) {
  std::vector<Range> pieces;
  const int64_t count = (length + size - 1) / size;
  for (int64_t t = 0; t < count; t++) {
    pieces.push_back({t * size, std::min(length, (t + 1) * size)});
  }
  return pieces;
}

int64_t numVisible(Causal mode, int64_t row, int64_t nRows, int64_t nCols) {
  int64_t n = nCols;
  if (mode == Causal::top_left) {
    n = row + 1;
  } else if (mode == Causal::bottom_right) {
    n = row + 1 + nCols - nRows;
  }
  if (n < 0) n = 0;
  if (n > nCols) n = nCols;
  return n;
}

void normalizeRow(View1<float> row, int64_t n) {
  float top = -INFINITY;
  for (int64_t j = 0; j < n; j++) top = std::fmax(top, row(j));
  double total = 0.0;
  for (int64_t j = 0; j < n; j++) {
    row(j) = std::exp(row(j) - top);
    total += row(j);
  }
  for (int64_t j = 0; j < n; j++) row(j) = row(j) / total;
  for (int64_t j = n; j < row.shape[0]; j++) row(j) = 0.0f;
}

void blocked_attention(View4<const float> q, View4<const float> k, View4<const float> v,
                       View4<float> probs, View4<float> out, Options opt) {
  const int64_t B = q.shape[0], Hq = q.shape[1], Lq = q.shape[2], D = q.shape[3];
  const int64_t Hkv = k.shape[1], Lk = k.shape[2], Dv = v.shape[3];
  const std::vector<Range> rowTiles = cut(Lq, opt.tile_q);
  const std::vector<Range> colTiles = cut(Lk, opt.tile_k);

  for (int64_t b = 0; b < B; b++) {
    for (int64_t h = 0; h < Hq; h++) {
      const int64_t kvHead = h / (Hq / Hkv);
      auto Q = q[b][h];
      auto K = k[b][kvHead];
      auto V = v[b][kvHead];
      auto P = probs[b][h];
      auto O = out[b][h];

      // S = scale * Q K^T, with the key tiles outermost
      for (Range cols : colTiles) {
        for (Range rows : rowTiles) {
          if (cols.lo >= numVisible(opt.causal, rows.hi - 1, Lq, Lk)) continue;
          for (int64_t i = rows.lo; i < rows.hi; i++) {
            for (int64_t j = cols.lo; j < cols.hi; j++) {
              float s = 0.0f;
              for (int64_t d = 0; d < D; d++) s += Q(i, d) * K(j, d);
              P(i, j) = opt.scale * s;
            }
          }
        }
      }

      for (int64_t i = 0; i < Lq; i++) normalizeRow(P[i], numVisible(opt.causal, i, Lq, Lk));

      // O = P V
      for (Range rows : rowTiles) {
        for (Range cols : colTiles) {
          for (int64_t i = rows.lo; i < rows.hi; i++) {
            // The bug is in the next line.
            for (int64_t d = 0; d < Dv; d++) O(i, d) = 0.0f;
          }
          for (int64_t i = rows.lo; i < rows.hi; i++) {
            for (int64_t d = 0; d < Dv; d++) {
              float part = 0.0f;
              for (int64_t j = cols.lo; j < cols.hi; j++) part += P(i, j) * V(j, d);
              O(i, d) += part;
            }
          }
        }
      }
    }
  }
}
