// A launch's findings. They wait for its end, since a race explains a read that came too early.
#pragma once

#include <bitset>

#include "ordering.h"
#include "scheduler.h"

namespace emulator {

struct Configuration {
  dim3 grid, block;
  size_t dynamic_bytes;
  cudaStream_t stream;
  bool is_cooperative = false;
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
    findings_.push_back({located(found, thread), unwritten});
  }

  bool is_unreported(int topic, uint32_t site, uint32_t other_site = 0) {
    return reported_.insert({topic, std::min(site, other_site), std::max(site, other_site)}).second;
  }

  COLD void add_race(Stamp other, Range bytes, uint32_t site) {
    const Site& own = sites_[site];
    if (is_retry_loop(own, sites_[other.site()]) || is_retry_loop(sites_[other.site()], own))
      return;
    if (!restores_.empty() && restores_[0].race.thread != running->id) settle_restores();
    const Race race = {other, bytes, site, running->id};
    const bool is_one_store = other.site() == site && other.warp() == running->id / kWarp;
    if (!is_one_store || own.region->space != Space::shared) return add(race);
    restores_.push_back({race});
    memcpy(&restores_.back().before, reinterpret_cast<void*>(bytes.begin), bytes.size);
  }

  // Of the lanes that store to one shared address together, one wins. That matters only if their
  // values differ, which is known once the store has been made.
  void settle_restores() {
    for (const auto& [race, before] : restores_) {
      if (memcmp(&before, reinterpret_cast<void*>(race.bytes.begin), race.bytes.size)) add(race);
    }
    restores_.clear();
  }

  void start_block() { block_start_ = findings_.size(), absent_.reset(); }

  // A barrier does not wait for a thread that has exited, so that is no fault in itself.
  COLD void note_early_exit(Json found, const Thread& waiting,
                            const std::bitset<kMaxThreads>& absent) {
    if (absent_.none()) early_exit_ = located(found, waiting);
    absent_ |= absent;
  }

  // It does explain a race of such a thread, or shared memory that nobody wrote.
  void end_block() {
    if (absent_.none()) return;
    const auto follows = [&](const Found& found) {
      if (found.unwritten) return found.unwritten->space == Space::shared;
      return found.is_within_block && (absent_[found.racers[0]] || absent_[found.racers[1]]);
    };
    if (std::any_of(findings_.begin() + block_start_, findings_.end(), follows)) {
      findings_.insert(findings_.begin(), {early_exit_});
    } else if (!std::exchange(has_suspect_, true)) {
      report.add("suspect", early_exit_);
    }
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
    const Region *unwritten = nullptr, *raced = nullptr;
    bool is_within_block = false;
    uint32_t racers[2] = {};
  };

  struct Race {
    Stamp other;
    Range bytes;
    uint32_t site, thread;
  };

  struct Restore {
    Race race;
    uint32_t before = 0;
  };

  Json located(Json found, const Thread& thread) const {
    found.list("thread", xyz(thread.index)).list("block", xyz(attnlab_cuda_ids.block));
    return found.list("block_size", xyz(configuration_.block))
        .list("grid_size", xyz(configuration_.grid));
  }

  void add(const Race& race) {
    const Stamp other = race.other;
    const Site &site = sites_[race.site], &other_site = sites_[other.site()];
    const bool same_warp = other.warp() == race.thread / kWarp;
    if (!is_unreported(same_warp ? kRaceInWarp : kRace, race.site, other.site())) return;
    racy_.insert(site.region);
    const uint3 other_block = unflatten(ordering.block_at(other.tick()), configuration_.grid);
    const Json found = finding("race", running ? frames() : site.frames)
                           .raw("region", site.region->describe().str())
                           .add("address", race.bytes.begin)
                           .add("op", int(site.op))
                           .add("same_warp", same_warp)
                           .add("has_atomics", has_atomics)
                           .add("other_op", int(other_site.op))
                           .raw("other_frames", other_site.frames)
                           .list("other_thread", xyz(threads[other.thread()].index))
                           .list("other_block", xyz(other_block));
    findings_.push_back({located(found, threads[race.thread]),
                         nullptr,
                         site.region,
                         other.tick() >= ordering.block_tick,
                         {race.thread, other.thread()}});
  }

  // The guide's own way to build an atomic starts with a plain read, which the swap then checks.
  static bool is_retry_loop(const Site& read, const Site& swap) {
    return read.op == Op::read && swap.is_compare_and_swap && read.call == swap.call;
  }

  const Configuration configuration_;
  Sites& sites_;
  std::vector<Found> findings_;
  std::set<std::tuple<int, uint32_t, uint32_t>> reported_;
  std::set<const Region*> racy_, unwaited_;
  std::vector<Restore> restores_;  // of one thread
  size_t block_start_ = 0;
  std::bitset<kMaxThreads> absent_;  // from a barrier, in this block
  Json early_exit_;
  bool has_suspect_ = false;
};

}  // namespace emulator
