// Lanes run one at a time, each noting its path. Replaying the paths side by side shows which
// accesses a real warp would have made together.
//
// The replay always advances the lanes that are deepest in calls and, among those, earliest in the
// code. So both sides of a branch finish before the code after it, and a lane that leaves a loop
// waits for the rest. Pairing each lane's k-th access instead would miscount such loops.
#pragma once

#include "requests.h"

namespace emulator {

// A position: the frame's place in the stack, then the place in the code, then what happens there.
using Step = uint64_t;
enum StepKind { kNoAccess = 0, kAccess = 1, kSharedAccess = 2, kStore = 4, kStepKinds = 8 };

struct Path {
  static constexpr int kSteps = 512;
  int step_count = 0, access_count = 0;
  Step steps[kSteps + 1];
  Access accesses[kSteps + 1];

  bool full() const { return step_count >= kSteps; }
};

class Lockstep {
 public:
  Path paths[kWarp];

  // Replays until a lane in `unfinished`, whose next step is not yet known, runs out.
  // Returns whether any step was taken.
  template <class OnRequest>
  bool replay(uint32_t unfinished, OnRequest on_request) {
    Group groups[kWarp];
    const int count = group_lanes(groups);
    bool moved = false;
    Request request;
    for (Step next; (next = earliest(groups, count, unfinished)) != kNone; moved = true) {
      request.lanes = 0;
      for (Group* group = groups; group < groups + count; ++group) {
        if (group->step == group->end || *group->step != next) continue;
        ++group->step;
        if (!(next & kAccess)) {
          while (count == 1 && group->step < group->end && !(*group->step & kAccess)) ++group->step;
          continue;
        }
        request.lanes |= group->lanes;
        for_each_lane(group->lanes,
                      [&](int lane) { request.of[lane] = paths[lane].accesses[group->access]; });
        ++group->access;
      }
      if (request.lanes) on_request(request);
    }
    for (const Group* group = groups; group < groups + count; ++group) drop_replayed(*group);
    return moved;
  }

 private:
  static constexpr Step kNone = ~Step{0};

  // Lanes with the same path, which is most often the whole warp.
  struct Group {
    uint32_t lanes;
    const Step *begin, *step, *end;
    int access;
  };

  int group_lanes(Group* groups) const {
    int count = 0;
    for (int lane = 0; lane < kWarp; ++lane) {
      const Step *begin = paths[lane].steps, *end = begin + paths[lane].step_count;
      Group* same = std::find_if(groups, groups + count, [&](const Group& group) {
        return std::equal(begin, end, group.begin, group.end);
      });
      if (same == groups + count) groups[count++] = {0, begin, begin, end, 0};
      same->lanes |= 1u << lane;
    }
    return count;
  }

  static Step earliest(const Group* groups, int count, uint32_t unfinished) {
    Step first = kNone;
    for (const Group* group = groups; group < groups + count; ++group) {
      if (group->step < group->end) {
        first = std::min(first, *group->step);
      } else if (group->lanes & unfinished) {
        return kNone;
      }
    }
    return first;
  }

  void drop_replayed(const Group& group) {
    const int steps = group.step - group.begin;
    for_each_lane(group.lanes, [&](int lane) {
      Path& path = paths[lane];
      path.step_count -= steps, path.access_count -= group.access;
      if (!path.step_count) return;
      memmove(path.steps, path.steps + steps, path.step_count * sizeof(Step));
      memmove(path.accesses, path.accesses + group.access, path.access_count * sizeof(Access));
    });
  }
};

}  // namespace emulator
