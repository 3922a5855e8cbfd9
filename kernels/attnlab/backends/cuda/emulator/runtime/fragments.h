// Which lane holds which element for mma and ldmatrix, and what the two compute.
// The layouts are the PTX ISA's, from its sections "Matrix Fragments for mma"
// and "Warp-level matrix load instruction: ldmatrix".
#pragma once

#include <cstring>

#include "report.h"

namespace emulator {

// What one lane brings to an mma or an ldmatrix, and what it gets.
struct MatrixOperands {
  attnlab_cuda::MmaForm form;
  uint32_t a[4], b[2];  // an mma's registers; the lower part of each comes first
  float c[4];           // and its result, afterwards. The form says what the bits mean
  uint16_t row[8];      // the one whose address this lane gave to an ldmatrix
  uint16_t loaded[8];   // two from each matrix
  bool transposes;
  int matrices;
};

struct Place {
  int row, column;
};

using attnlab_cuda::Element;
using attnlab_cuda::MmaForm;

// Where element i of a lane's fragment lies in the matrix. A register holds `each` elements.
HOT Place place_in_a(int lane, int i, int each, int rows) {
  const int reg = i / each, across = rows == 16 ? reg / 2 : reg, down = rows == 16 ? reg % 2 : 0;
  return {lane / 4 + 8 * down, (4 * across + lane % 4) * each + i % each};
}
HOT Place place_in_b(int lane, int i, int each) {
  return {(i / each * 4 + lane % 4) * each + i % each, lane / 4};
}
HOT Place place_in_c(int lane, int i) { return {lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2}; }

template <class T>
HOT T nth(const void* registers, int i) {
  T value;
  memcpy(&value, static_cast<const T*>(registers) + i, sizeof value);
  return value;
}

inline float halves[1 << 16];  // each one widened at the first mma

HOT double read_element(Element type, const void* registers, int i) {
  switch (type) {
    case Element::f16:
      return halves[nth<uint16_t>(registers, i)];
    case Element::bf16: {
      const uint32_t wide = uint32_t{nth<uint16_t>(registers, i)} << 16;
      return nth<float>(&wide, 0);
    }
    case Element::tf32: {
      const uint32_t kept = nth<uint32_t>(registers, i) & ~0x1fffu;
      return nth<float>(&kept, 0);
    }
    case Element::f32:
      return nth<float>(registers, i);
    case Element::f64:
      return nth<double>(registers, i);
    case Element::s8:
      return nth<int8_t>(registers, i);
    case Element::u8:
      return nth<uint8_t>(registers, i);
    default:
      return nth<int32_t>(registers, i);
  }
}

HOT void write_sum(Element type, void* registers, int i, double sum) {
  const auto put = [&](auto value) {
    memcpy(static_cast<char*>(registers) + i * sizeof value, &value, sizeof value);
  };
  if (type == Element::f32) return put(float(sum));
  if (type == Element::f16) return put(attnlab_cuda_narrow(sum, 5));
  type == Element::f64 ? put(sum) : put(int32_t(int64_t(sum)));
}

// A matrix that is spread over a warp, gathered in one place.
template <class PlaceOf>
struct Gathered {
  int rows, columns;
  PlaceOf place_of;
  double at[32][32];

  Gathered(int rows, int columns, PlaceOf place_of)
      : rows(rows), columns(columns), place_of(place_of) {}

  template <class Visit>
  HOT void each(Visit visit) {
    for (int lane = 0; lane < kWarp; ++lane) {
#pragma GCC unroll 8
      for (int i = 0; i < rows * columns / kWarp; ++i) {
        const Place place = place_of(lane, i);
        visit(at[place.row][place.column], lane, i);
      }
    }
  }

  // Row after row: each value's bits as a float, and who holds it.
  COLD std::string str() {
    std::vector<int32_t> bits(rows * columns), lanes = bits, slots = bits;
    each([&](float value, int lane, int i) {
      const Place place = place_of(lane, i);
      const int n = place.row * columns + place.column;
      bits[n] = nth<int32_t>(&value, 0), lanes[n] = lane, slots[n] = i;
    });
    return Json().list("bits", bits).list("lanes", lanes).list("slots", slots).str();
  }
};

template <int kEach>
HOT void multiply_with(MatrixOperands* const (&lanes)[kWarp], MmaForm form, std::string& record) {
  const int rows = form.rows, depth = form.depth;
  Gathered a(rows, depth, [=](int lane, int i) { return place_in_a(lane, i, kEach, rows); });
  Gathered b(depth, 8, [](int lane, int i) { return place_in_b(lane, i, kEach); });
  Gathered c(rows, 8, [](int lane, int i) { return place_in_c(lane, i); });
  a.each([&](double& value, int lane, int i) { value = read_element(form.a, lanes[lane]->a, i); });
  b.each([&](double& value, int lane, int i) { value = read_element(form.b, lanes[lane]->b, i); });
  c.each(
      [&](double& value, int lane, int i) { value = read_element(form.sums, lanes[lane]->c, i); });
  const bool records = record.empty() && rows == 16 && depth == 16;
  const std::string before = records ? c.str() : "";
  for (int row = 0; row < rows; ++row) {
    double sums[8];
    std::copy_n(c.at[row], 8, sums);
    for (int k = 0; k < depth; ++k) {
#pragma GCC unroll 8
      for (int n = 0; n < 8; ++n) sums[n] += a.at[row][k] * b.at[k][n];
    }
    std::copy_n(sums, 8, c.at[row]);
  }
  c.each([&](double sum, int lane, int i) { write_sum(form.sums, lanes[lane]->c, i, sum); });
  if (records)
    record = Json().raw("a", a.str()).raw("b", b.str()).raw("c", before).raw("d", c.str()).str();
}

// Each sum is taken in double and rounded once. Returns the FLOPs. For m16n8k16, an empty `record`
// gets all four matrices.
inline int multiply_fragments(MatrixOperands* const (&lanes)[kWarp], std::string& record) {
  const MmaForm form = lanes[0]->form;
  if (!halves[1]) {
    for (int bits = 0; bits < 1 << 16; ++bits) halves[bits] = attnlab_cuda_widen_half(bits);
  }
  // With its form a constant, the usual one is quicker.
  constexpr MmaForm kUsual = {Element::f16, Element::f16, Element::f32, 16, 16};
  if (!memcmp(&form, &kUsual, sizeof form)) {
    multiply_with<2>(lanes, kUsual, record);
  } else if (form.a == Element::f16 || form.a == Element::bf16) {
    multiply_with<2>(lanes, form, record);
  } else if (form.a == Element::s8 || form.a == Element::u8) {
    multiply_with<4>(lanes, form, record);
  } else {
    multiply_with<1>(lanes, form, record);
  }
  return 2 * form.rows * 8 * form.depth;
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
