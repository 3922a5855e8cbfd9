// What a cooperative group can do together. It includes reduce.h, scan.h and memcpy_async.h.
#pragma once

#include "emulated/async_copy.h"
#include "emulated/groups.h"

namespace cooperative_groups {

template <class Group>
EMULATED void sync(const Group& group) {
  group.sync();
}
template <class Group>
EMULATED void synchronize(const Group& group) {
  group.sync();
}
template <class Group>
EMULATED auto thread_rank(const Group& group) {
  return group.thread_rank();
}
template <class Group>
EMULATED auto group_size(const Group& group) {
  return group.size();
}

#define EMULATED_OPERATION(name, result)                     \
  template <class T>                                         \
  struct name {                                              \
    EMULATED T operator()(T a, T b) const { return result; } \
  };
EMULATED_OPERATION(plus, a + b)
EMULATED_OPERATION(less, b < a ? b : a)
EMULATED_OPERATION(greater, a < b ? b : a)
EMULATED_OPERATION(bit_and, (a & b))
EMULATED_OPERATION(bit_or, a | b)
EMULATED_OPERATION(bit_xor, a ^ b)

// Combines what the last lanes of a tile's first `warps` warps hold, at the cost of one barrier.
template <class T, class Op>
EMULATED T __across_warps(const __partition& tile, T value, unsigned warps, Op& op) {
  const void* posted = attnlab_cuda_tile_barrier(tile.size(), &value, sizeof value);
  for (unsigned warp = 0; warp < warps; ++warp) {
    T next = value;
    attnlab_cuda_tile_read(posted, 32 * warp + 31, &next, sizeof next);
    value = warp ? T(op(value, next)) : next;
  }
  return value;
}

template <class T, class Op = plus<T>>
EMULATED auto inclusive_scan(const __partition& group, T own, Op op = {}) {
  const __partition lanes = group.__mask() ? group : __tile(32, 0, 32);
  std::decay_t<decltype(op(own, own))> value = own;
  for (unsigned step = 1; step < lanes.size(); step *= 2) {
    const auto before = lanes.shfl_up(value, step);
    if (lanes.thread_rank() >= step) value = op(before, value);
  }
  if (group.__mask()) return value;
  const auto before = __across_warps(group, value, group.thread_rank() / 32, op);
  if (group.thread_rank() >= 32) value = op(before, value);
  return value;
}

template <class T, class Op = plus<T>>
EMULATED auto exclusive_scan(const __partition& group, T own, Op op = {}) {
  const auto before = group.shfl_up(inclusive_scan(group, own, op), 1);
  return group.thread_rank() ? before : decltype(before){};
}

template <class T, class Op>
EMULATED auto reduce(const __partition& group, T own, Op op) {
  if (group.size() & (group.size() - 1))
    return group.shfl(inclusive_scan(group, own, op), group.size() - 1);
  const __partition lanes = group.__mask() ? group : __tile(32, 0, 32);
  std::decay_t<decltype(op(own, own))> value = own;
  for (unsigned bit = lanes.size() / 2; bit; bit /= 2)
    value = op(value, lanes.shfl_xor(value, bit));
  return group.__mask() ? value : __across_warps(group, value, group.size() / 32, op);
}

template <class Atomic, class T, class Op>
EMULATED void reduce_update_async(const __partition& group, Atomic&& total, T own, Op op) {
  const auto value = reduce(group, own, op);
  if (group.thread_rank()) return;
  using Value = typename std::decay_t<Atomic>::value_type;
  if constexpr (std::is_same_v<Op, plus<Value>>) {
    total.fetch_add(value);
  } else {
    for (Value old = total.load(); !total.compare_exchange_weak(old, op(old, value));) continue;
  }
}

template <class Place, class T, class Op>
EMULATED void reduce_store_async(const __partition& group, Place&& place, T own, Op op) {
  const auto value = reduce(group, own, op);
  if (group.thread_rank()) return;
  if constexpr (std::is_pointer_v<std::decay_t<Place>>) {
    *place = value;
  } else {
    place.store(value);
  }
}

template <class Group, class Function, class... Argument>
EMULATED void invoke_one(const Group& group, Function&& function, Argument&&... argument) {
  if (group.thread_rank() == 0) function(std::forward<Argument>(argument)...);
}

template <class Function, class... Argument>
EMULATED auto invoke_one_broadcast(const __partition& group, Function&& function,
                                   Argument&&... argument) {
  decltype(function(std::forward<Argument>(argument)...)) result = {};
  if (group.thread_rank() == 0) result = function(std::forward<Argument>(argument)...);
  return group.shfl(result, 0);
}

template <class Group, class Size>
EMULATED void memcpy_async(const Group& group, void* to, const void* from, Size bytes) {
  attnlab_cuda::copy_async(group, to, from, bytes);
  attnlab_cuda_ptx_commit();
}

// In elements: the lesser of the two counts is copied.
template <class Group, class T>
EMULATED size_t memcpy_async(const Group& group, T* to, size_t room, const T* from, size_t count) {
  count = min(room, count);
  return cooperative_groups::memcpy_async(group, to, from, count * sizeof(T)), count;
}

template <unsigned Newest, class Group>
EMULATED void wait_prior(const Group& group) {
  attnlab_cuda_ptx_wait(Newest);
  group.sync();
}

template <class Group>
EMULATED void wait(const Group& group) {
  wait_prior<0>(group);
}

}  // namespace cooperative_groups
