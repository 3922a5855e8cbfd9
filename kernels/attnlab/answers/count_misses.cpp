// How many of these accesses miss in a cache that starts empty and holds `capacity` lines of
// 64 bytes. When it is full, it evicts the least recently used line. Addresses are in bytes.
int64_t count_misses(View1<const int64_t> address, int64_t capacity) {
  // BEGIN SOLUTION
  std::vector<int64_t> lines;  // from the least to the most recently used
  int64_t misses = 0;
  for (int64_t n = 0; n < address.shape[0]; ++n) {
    const int64_t line = address(n) / 64;
    const auto place = std::find(lines.begin(), lines.end(), line);
    if (place != lines.end()) {
      lines.erase(place);
    } else {
      ++misses;
      if (int64_t(lines.size()) == capacity) lines.erase(lines.begin());
    }
    lines.push_back(line);
  }
  return misses;
  // END SOLUTION
}
