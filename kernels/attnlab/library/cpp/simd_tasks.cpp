// Cuts a forward pass into tasks, and chooses the kernel for each.
#include "simd_decoder"
#include "simd_prefill"

// BEGIN SOLUTION
// Costs are counted in lanes of a full panel, for one key.
constexpr double kReadingCost = 4;      // of a key's way from memory
constexpr double kOverheadKeys = 16;    // as costly as starting and finishing a query
constexpr int64_t kShortestPart = 256;  // fewer keys are not worth a merge

// Spare lanes cost as much as any, and a lone vector needs a load for each FMA.
inline double cost_in_panels(int64_t queries) {
  const int64_t vectors = vectors_for(queries);
  return (vectors + (vectors % kVectors == 1 ? 0.45 : 0)) * vec::width;
}

// Each score is a sum across lanes, which weighs more the shorter the rows are.
inline double cost_in_decoder(int64_t queries, int64_t D, int64_t Dv) {
  return queries * (1.1 + 6.0 * vec::width / (D + Dv));
}

// Some queries and keys of `groups` groups, from head h on. Only the decoder takes several groups.
struct Task {
  int64_t sequence, h, groups;
  Range queries, keys;
  bool decodes;
  double cost;
  int64_t first_partial = -1;  // if it has only some of its queries' keys

  int64_t rows() const { return groups * queries.size(); }
};

// Neighbouring tasks that differ only in their keys.
struct Split {
  int64_t first_task, parts;
};

struct Layout {
  int64_t Hq, heads;    // in all, and in a group
  int64_t block_q;      // a task lies within one block of tokens, which share their active keys
  bool is_interleaved;  // a few keys of all the heads are neighbours in memory
  int64_t D, Dv;
};

class Plan {
 public:
  Plan(const Batch& batch, const Layout& layout) : batch_(batch), layout_(layout) {
    std::vector<Task> whole;
    for (int64_t n = 0; n < batch.size(); ++n) add_sequence(n, whole);
    if (batch.table.data) {
      std::sort(whole.begin(), whole.end(), [](const Task& a, const Task& b) {
        return std::tie(b.keys.end, a.sequence, a.h) < std::tie(a.keys.end, b.sequence, b.h);
      });
    }
    for (const Task& task : whole) total_ += task.cost;
    threads = threads_for(total_ * (layout.D + layout.Dv));
    if (threads == 1) {
      tasks = std::move(whole);
    } else {
      left_ = total_;
      tasks.reserve(whole.size() + 16 * threads);
      for (const Task& task : whole) add_in_pieces(task);
    }
    bundle();
  }

  int threads;
  std::vector<Task> tasks;
  std::vector<Range> bundles;  // of tasks that one thread takes together, and can prefetch for
  std::vector<Split> splits;
  int64_t partials = 0, scratch_vectors = 0;

 private:
  Task with_queries(Task task, Range queries) const {
    const Band band = batch_[task.sequence].band;
    const Range first = band.keys_of(queries.begin / layout_.heads);
    const Range last = band.keys_of((queries.end - 1) / layout_.heads);
    const double lanes = task.decodes ? cost_in_decoder(queries.size(), layout_.D, layout_.Dv)
                                      : cost_in_panels(queries.size());
    const double keys = first.size() / 2.0 + last.size() / 2.0 + kOverheadKeys;
    task.queries = queries;
    task.keys = {first.begin, last.end};
    task.cost = task.groups * (lanes + kReadingCost) * keys;
    return task;
  }

  // A group's last queries, which see the most keys, go first.
  void add_sequence(int64_t n, std::vector<Task>& whole) {
    const int64_t heads = layout_.heads, all = heads * batch_[n].Lq;
    const int64_t block = layout_.block_q ? std::min(heads * layout_.block_q, all) : all;
    const int64_t D = layout_.D, Dv = layout_.Dv;
    const bool decodes = block == 1 || cost_in_decoder(block, D, Dv) < cost_in_panels(block);
    const int64_t groups = decodes && layout_.is_interleaved ? layout_.Hq / heads : 1;
    const int64_t most = std::min<int64_t>(block, kTaskPanels * kPanel);
    scratch_vectors =
        std::max(scratch_vectors, decodes ? decode_scratch_vectors(groups * most, D, Dv)
                                          : prefill_scratch_vectors(most, D, Dv));
    for (int64_t h = 0; h < layout_.Hq; h += groups * heads) {
      for (int64_t end = all, begin; end > 0; end = begin) {
        begin = std::max(end - most, (end - 1) / block * block);
        whole.push_back(with_queries({n, h, groups, {}, {}, decodes}, {begin, end}));
      }
    }
  }

  // Tasks shrink towards the end, so no thread has a long one when the others have finished.
  double fair_cost() const { return std::max(left_ / (2 * threads), total_ / (32 * threads)); }

  void add_in_pieces(Task rest) {
    while (rest.cost > fair_cost() && !rest.decodes && rest.queries.size() > kPanel) {
      const int64_t panels = rest.queries.size() / kPanel * fair_cost() / rest.cost;
      const int64_t cut = rest.queries.end - std::max<int64_t>(panels, 1) * kPanel;
      add_by_keys(with_queries(rest, {cut, rest.queries.end}), panels == 0);
      rest = with_queries(rest, {rest.queries.begin, cut});
    }
    add_by_keys(rest, true);
  }

  void add_by_keys(Task task, bool may_split) {
    const Range keys = task.keys;
    const double each = task.cost / std::max<int64_t>(keys.size(), 1);
    const int64_t least = ceil_div(kShortestPart, task.groups);
    if (!may_split || task.cost <= fair_cost() || keys.size() < 2 * least) {
      tasks.push_back(task);
      left_ -= task.cost;
      return;
    }
    const int64_t first_task = tasks.size();
    for (int64_t j = keys.begin; j < keys.end; j = task.keys.end) {
      const double cost = std::min(fair_cost(), total_ / (8 * threads));
      const int64_t wanted = std::clamp<double>(cost / each, least, keys.size());
      const int64_t end = j + ceil_div(wanted, kTileRows) * kTileRows;
      task.keys = {j, end + least > keys.end ? keys.end : end};
      task.cost = each * task.keys.size();
      task.first_partial = std::exchange(partials, partials + task.rows());
      tasks.push_back(task);
      left_ -= task.cost;
    }
    splits.push_back({first_task, int64_t(tasks.size()) - first_task});
  }

  void bundle() {
    left_ = 0;
    for (const Task& task : tasks) left_ += task.cost;
    for (int64_t first = 0, end = 0, count = tasks.size(); first < count; first = end) {
      double cost = tasks[end++].cost;
      while (end < count && cost + tasks[end].cost <= fair_cost() / 2) cost += tasks[end++].cost;
      bundles.push_back({first, end});
      left_ -= cost;
    }
  }

  const Batch& batch_;
  const Layout layout_;
  double total_ = 0, left_ = 0;
};
// END SOLUTION
