// Which lane holds which element for mma.m16n8k16 and ldmatrix, and what the two compute.
// The layouts are the PTX ISA's, from "Matrix Fragments for mma.m16n8k16 with floating point type"
// and "Warp-level matrix load instruction: ldmatrix".
#pragma once

#include <cstring>

#include "report.h"

namespace emulator {

// What one lane brings to an mma or an ldmatrix, and what it gets.
struct MatrixOperands {
  uint16_t a[8], b[4];  // an mma's; the lower half of a register comes first
  float c[4];           // and its result, afterwards
  uint16_t row[8];      // the one whose address this lane gave to an ldmatrix
  uint16_t loaded[8];   // two from each matrix
  bool is_bfloat16, transposes;
  int matrices;
};

struct Place {
  int row, column;
};

// Where element i of a lane's fragment lies in the matrix.
inline Place place_in_a(int lane, int i) {
  return {lane / 4 + (i & 2 ? 8 : 0), lane % 4 * 2 + (i & 1) + (i & 4 ? 8 : 0)};
}
inline Place place_in_b(int lane, int i) {
  return {lane % 4 * 2 + (i & 1) + (i & 2 ? 8 : 0), lane / 4};
}
inline Place place_in_c(int lane, int i) {
  return {lane / 4 + (i & 2 ? 8 : 0), lane % 4 * 2 + (i & 1)};
}

// A matrix that is spread over a warp, gathered in one place.
template <int Columns, Place (*place_of)(int, int)>
struct Gathered {
  static constexpr int kRows = 16, kPerLane = kRows * Columns / kWarp;
  float at[kRows][Columns];

  template <class Visit>
  HOT void each(Visit visit) {
    for (int lane = 0; lane < kWarp; ++lane) {
      for (int i = 0; i < kPerLane; ++i) {
        const Place place = place_of(lane, i);
        visit(at[place.row][place.column], lane, i);
      }
    }
  }

  // Row after row: each value's bits, and who holds it.
  COLD std::string str() {
    std::array<int32_t, kRows * Columns> bits, lanes, slots;
    memcpy(bits.data(), at, sizeof at);
    each([&](float& value, int lane, int i) {
      lanes[&value - at[0]] = lane, slots[&value - at[0]] = i;
    });
    return Json().list("bits", bits).list("lanes", lanes).list("slots", slots).str();
  }
};

// Each sum is taken in double and rounded once. If `record` is empty, it gets all four matrices.
inline void multiply_fragments(MatrixOperands* const (&lanes)[kWarp], std::string& record) {
  const auto widen = lanes[0]->is_bfloat16 ? attnlab_cuda_widen_bfloat16 : attnlab_cuda_widen_half;
  Gathered<16, place_in_a> a;
  Gathered<8, place_in_b> b;
  Gathered<8, place_in_c> c, d;
  a.each([&](float& value, int lane, int i) { value = widen(lanes[lane]->a[i]); });
  b.each([&](float& value, int lane, int i) { value = widen(lanes[lane]->b[i]); });
  c.each([&](float& value, int lane, int i) { value = lanes[lane]->c[i]; });
  for (int row = 0; row < 16; ++row) {
    double sums[8];
    for (int n = 0; n < 8; ++n) sums[n] = c.at[row][n];
    for (int k = 0; k < 16; ++k) {
      for (int n = 0; n < 8; ++n) sums[n] += double(a.at[row][k]) * b.at[k][n];
    }
    for (int n = 0; n < 8; ++n) d.at[row][n] = sums[n];
  }
  d.each([&](float value, int lane, int i) { lanes[lane]->c[i] = value; });
  if (!record.empty()) return;
  record = Json().raw("a", a.str()).raw("b", b.str()).raw("c", c.str()).raw("d", d.str()).str();
}

// Lanes 8m to 8m + 7 bring the rows of matrix m. Each four lanes get a row, or else a column.
inline void deal_matrices(MatrixOperands* const (&lanes)[kWarp]) {
  const bool transposes = lanes[0]->transposes;
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 2 * lanes[0]->matrices; ++i) {
      const int first = i / 2 * 8, line = lane / 4, along = lane % 4 * 2 + i % 2;
      lanes[lane]->loaded[i] =
          transposes ? lanes[first + along]->row[line] : lanes[first + line]->row[along];
    }
  }
}

}  // namespace emulator
