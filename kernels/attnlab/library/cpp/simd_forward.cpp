// out = softmax(opt.scale * q k^T + mask) v, for dense, packed, paged and block-sparse batches.
//   q [B, Hq, Lq, D]   k [B, Hkv, Lk, D]   v [B, Hkv, Lk, Dv]   out [B, Hq, Lq, Dv]
// The rows of out are contiguous. Any of these may have no data:
//   lse [B, Hq, Lq] takes the log-sum-exp, and mask [B, Hq, Lq, Lk] is additive.
//   block_mask [B, Hq, ceil(Lq / opt.tile_q), ceil(Lk / opt.tile_k)] marks the active blocks.
//   sequences is a packed batch's table: see Batch.
//   pages lists the sequences' pages, and k and v are then [P, Hkv, page, ...].
// Both tables have been checked. The result is false if a signal's handler stopped the call.
#include <memory>

#include "simd_tasks"

// BEGIN SOLUTION
// A float32 q goes with a cache of any type.
template <class Q, class T>
struct Types {
  using Query = Q;
  using Cache = T;
};

// Folds the states that later parts left for one query, `apart` apart, into the first. Maxima and
// sums stay separate: beside a huge maximum, a log-sum-exp would lose the sum.
inline void merge_parts(Partials first, int64_t parts, int64_t apart, int64_t Dv) {
  Running merged;
  for (int64_t p = 0; p < parts; ++p)
    merged.max = std::max(merged.max, first.running[p * apart].max);
  for (int64_t p = 0; p < parts; ++p) {
    const float rescale = std::exp(first.running[p * apart].max - merged.max);
    const float* part = first.out + p * apart * Dv;
    merged.sum += rescale * first.running[p * apart].sum;
    for (int64_t d = 0; d < Dv; ++d) first.out[d] = (p ? first.out[d] : 0.0f) + rescale * part[d];
  }
  first.running[0] = merged;
}
// END SOLUTION

template <class Of, class Q = typename Of::Query, class T = typename Of::Cache>
bool simd_forward(View4<const Q> q, View4<const T> k, View4<const T> v, View4<Q> out,
                  View3<float> lse, View4<const float> mask, View4<const bool> block_mask,
                  Options opt, int64_t window, View2<const int64_t> sequences,
                  View1<const int64_t> pages) {
  // BEGIN SOLUTION
  const int64_t Hq = q.shape[1], D = q.shape[3], Dv = v.shape[3], shared = Hq / k.shape[1];
  if (Hq == 0) return true;
  refuse_sizes_that_would_wrap(D, Dv);
  // Heads with block masks of their own cannot share tiles of keys.
  const int64_t heads = block_mask.data && block_mask.stride[1] ? 1 : shared;
  const bool is_interleaved = !block_mask.data && (pages.data || k.stride[1] < k.stride[2]);
  const Batch batch = {sequences, q.shape[0], q.shape[2], k.shape[2], opt.causal, window};
  const Plan plan(batch, {Hq, heads, block_mask.data ? opt.tile_q : 0, is_interleaved, D, Dv});

  // Group number g of a task.
  const auto group_of = [&](const Task& task, int64_t g) -> Group<Q, T> {
    const Sequence s = batch[task.sequence];
    const int64_t h = task.h + g * heads, h_kv = h / shared;
    const auto own = [&](auto all) {
      return narrowed(narrowed(all[s.b], 0, h, heads), 1, s.q0, s.Lq);
    };
    const auto rows = [&](View4<const T> all) -> Rows<T> {
      if (!pages.data) all = narrowed(narrowed(all, 0, s.b, 1), 2, s.k0, s.Lk);
      const View3<const T> head = {all.data + h_kv * all.stride[1],
                                   {all.shape[0], all.shape[2], all.shape[3]},
                                   {all.stride[0], all.stride[2], all.stride[3]}};
      return {head, pages.data ? pages.data + s.k0 : nullptr};
    };
    const int64_t block = block_mask.data ? task.queries.begin / heads / opt.tile_q : 0;
    return {own(q),    rows(k),   rows(v),
            own(mask), own(out),  own(lse),
            s.band,    opt.scale, block_mask[s.b][h][block],
            opt.tile_k};
  };

  // All of it is allocated here, as no exception may leave a parallel region. A page lies between
  // two threads' scratch, or their prefetchers would fight over its lines.
  const int64_t each = plan.scratch_vectors + vectors_for(2 * Dv) + 4096 / sizeof(Vec);
  const std::unique_ptr<Vec[]> scratch(new Vec[plan.threads * each]);
  std::vector<Running> running(plan.partials);
  const std::unique_ptr<float[]> outs(new float[plan.partials * Dv]);
  const auto partials_at = [&](int64_t n) {
    return n < 0 ? Partials{} : Partials{&running[n], outs.get() + n * Dv};
  };
  const auto scratch_of = [&](Worker& worker) { return &scratch[worker.number * each]; };
  const auto spare_row = [&](Worker& worker) {
    return reinterpret_cast<double*>(scratch_of(worker) + plan.scratch_vectors);
  };

  const auto job_of = [&](const Task& task) {
    return Job<Q, T>{group_of(task, 0), task.queries, task.keys};
  };
  const auto attend = [&](int64_t n, Worker& worker) {
    const Range bundle = plan.bundles[n];
    Job<Q, T> jobs[2];
    jobs[bundle.begin % 2] = job_of(plan.tasks[bundle.begin]);
    for (int64_t t = bundle.begin; t < bundle.end && !worker.must_stop(); ++t) {
      const Task& task = plan.tasks[t];
      const Job<Q, T>& job = jobs[t % 2];
      Job<Q, T>* following = t + 1 < bundle.end ? &jobs[(t + 1) % 2] : nullptr;
      if (following) *following = job_of(plan.tasks[t + 1]);
      const Partials partials = partials_at(task.first_partial);
      if (task.decodes) {
        const GroupsInStep<Q, T> groups = {job.group, task.groups, heads, k.stride[1], v.stride[1]};
        decode(groups, job.queries, job.keys, partials, scratch_of(worker), spare_row(worker),
               worker);
      } else {
        prefill(job, following, partials, scratch_of(worker), spare_row(worker), worker);
      }
    }
  };
  const auto merge = [&](int64_t n, Worker& worker) {
    const Task& task = plan.tasks[plan.splits[n].first_task];
    for (int64_t g = 0, row = task.first_partial; g < task.groups; ++g) {
      const Group<Q, T> group = group_of(task, g);
      for (int64_t query = task.queries.begin; query < task.queries.end; ++query) {
        const Partials state = partials_at(row++);
        merge_parts(state, plan.splits[n].parts, task.rows(), Dv);
        finish_query(group, query, *state.running, state.out, spare_row(worker), worker);
      }
    }
  };
  return run_tasks(plan.bundles.size(), plan.threads, attend) &&
         run_tasks(plan.splits.size(), std::min(plan.threads, threads_for(plan.partials * Dv)),
                   merge);
  // END SOLUTION
}
