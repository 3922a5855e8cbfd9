// Fills stride[0] to stride[3] with the steps along b, h, i and d, always in that order, for a
// tensor without gaps that is stored as [B, L, H, D] if nhd is true and as [B, H, L, D] if not.
void layout_strides(int64_t H, int64_t L, int64_t D, bool nhd, int64_t* stride) {
  // BEGIN SOLUTION
  stride[0] = H * L * D;
  stride[1] = nhd ? D : L * D;
  stride[2] = nhd ? H * D : D;
  stride[3] = 1;
  // END SOLUTION
}
