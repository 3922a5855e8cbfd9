// A launch's findings. They wait for its end, since a race explains a read that came too early.
#pragma once

#include "ordering.h"
#include "scheduler.h"

namespace emulator {

struct Configuration {
  dim3 grid, block;
  size_t dynamic_bytes;
  cudaStream_t stream;
};

inline uint3 unflatten(uint64_t n, dim3 size) {
  return {unsigned(n % size.x), unsigned(n / size.x % size.y), unsigned(n / size.x / size.y)};
}

class Findings {
 public:
  enum Topic { kRace, kRaceInWarp, kUnwrittenRead, kDivergence, kUnwaited };
  bool has_atomics = false;

  Findings(Configuration configuration, Sites& sites)
      : configuration_(configuration), sites_(sites) {}

  COLD void add(Json found, const Thread& thread, const Region* unwritten = nullptr) {
    found.list("thread", xyz(thread.index)).list("block", xyz(attnlab_cuda_ids.block));
    found.list("block_size", xyz(configuration_.block)).list("grid_size", xyz(configuration_.grid));
    findings_.push_back({found, unwritten});
  }

  bool is_unreported(int topic, uint32_t site, uint32_t other_site = 0) {
    return reported_.insert({topic, std::min(site, other_site), std::max(site, other_site)}).second;
  }

  COLD void add_race(Stamp other, Address address, uint32_t site) {
    if (is_retry_loop(sites_[site], sites_[other.site()]) ||
        is_retry_loop(sites_[other.site()], sites_[site]))
      return;
    const bool same_warp = other.warp() == running->id / kWarp;
    if (!is_unreported(same_warp ? kRaceInWarp : kRace, site, other.site())) return;
    racy_.insert(sites_[site].region);
    add(finding("race")
            .raw("region", sites_[site].region->describe().str())
            .add("address", address)
            .add("op", int(sites_[site].op))
            .add("same_warp", same_warp)
            .add("has_atomics", has_atomics)
            .add("other_op", int(sites_[other.site()].op))
            .raw("other_frames", sites_[other.site()].frames)
            .list("other_thread", xyz(threads[other.thread()].index))
            .list("other_block",
                  xyz(unflatten(ordering.block_at(other.tick()), configuration_.grid))),
        *running);
    findings_.back().raced = sites_[site].region;
  }

  // The running thread touches bytes that `owner` is still copying.
  COLD void add_unwaited(const Thread& owner, const Copy& copy, Address address, uint32_t site) {
    // The threads of a block mostly copy alike, so the running one shows what the owner will do.
    const Copies& own = running->copies;
    const Copy* twin = own.find([&](const Copy& c) { return c.group == copy.group; });
    const bool has_waited = own.completed > copy.group;
    // If it has yet to start its own part, then the owner is early, which the race check reports.
    if (!twin && !has_waited && !ordering.is_before_last_barrier(copy.tick)) return;
    unwaited_.insert(copy.region), racy_.insert(copy.region);
    if (!is_unreported(kUnwaited, site, copy.site)) return;
    add(finding("unwaited")
            .raw("region", copy.region->describe().str())
            .add("address", address)
            .add("op", int(sites_[site].op))
            .add("lapse", int(has_waited ? Lapse::no_barrier : (twin ? *twin : copy).lapse))
            .raw("other_frames", sites_[copy.site].frames)
            .list("other_thread", xyz(owner.index)),
        *running);
  }

  // For a broken barrier, since any races before it are likely to be its doing.
  void put_last_first() { std::rotate(findings_.begin(), findings_.end() - 1, findings_.end()); }

  void add_to_report() const {
    for (const Found& found : findings_) {
      if (!racy_.count(found.unwritten) && !unwaited_.count(found.raced))
        report.add_finding(found.json);
    }
  }

 private:
  struct Found {
    Json json;
    const Region* unwritten;
    const Region* raced = nullptr;
  };

  // The guide's own way to build an atomic starts with a plain read, which the swap then checks.
  static bool is_retry_loop(const Site& read, const Site& swap) {
    return read.op == Op::read && swap.is_compare_and_swap && read.call == swap.call;
  }

  const Configuration configuration_;
  Sites& sites_;
  std::vector<Found> findings_;
  std::set<std::tuple<int, uint32_t, uint32_t>> reported_;
  std::set<const Region*> racy_, unwaited_;
};

}  // namespace emulator
