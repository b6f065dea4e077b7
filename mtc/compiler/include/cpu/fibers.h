// Runs a kernel whose threads wait for each other. Each thread of a block is a fiber, which runs
// until it must wait and then hands over to the next that is ready, always in the same order.
#pragma once

#include <cpu/switch.h>

extern "C" {
char* mtc_stacks;  // Set by the loader.
}

namespace mtc {

constexpr size_t stack_bytes = 640 * 1024;  // As in host.py.

struct Thread;
// Computes each member's `result` once all the members of a warp operation have arrived.
using Combine = void (*)(Thread* lanes, unsigned members);

struct Thread {
  void* context;
  uint3 index;
  unsigned mask;  // The lanes that it waits for.
  unsigned long long value, result;
  Combine combine;
  int source;
  Place place;  // Where it waits.
};

// Sets of lanes.
struct Warp {
  unsigned alive, exchanging, converging;
};

// The threads of the block that is running.
static struct Team {
  Thread threads[1024];
  Warp warps[32];
  unsigned size, alive, current;
  unsigned short ready[1024];  // A ring.
  unsigned first_ready, end_ready;
  unsigned short at_barrier[1024];
  unsigned arrived, votes;
  unsigned last_arrived, last_votes;  // Of the barrier that was released last.
  void* launcher;
  void (*run_body)(void*);
  void* body;
  bool failed;
} team;

#define MTC_FOR_LANES(lane, mask)                                              \
  for (unsigned rest = mask, lane; rest && (lane = __builtin_ctz(rest), true); \
       rest &= rest - 1)

static inline unsigned lane_id() { return team.current % 32; }
static inline void make_ready(unsigned thread) { team.ready[team.end_ready++ % 1024] = thread; }

static inline void return_to_launcher() {
  void* unused;
  switch_context(&unused, team.launcher);
}

static inline void abandon_grid() {
  team.failed = true;
  return_to_launcher();
}

static inline void release_barrier() {
  team.last_arrived = team.arrived;
  team.last_votes = team.votes;
  for (unsigned order = 0; order < team.arrived; ++order) make_ready(team.at_barrier[order]);
  team.arrived = team.votes = 0;
}

// Lanes that have returned are not waited for.
static inline void try_exchange(unsigned warp_id, unsigned mask) {
  Warp& warp = team.warps[warp_id];
  Thread* lanes = team.threads + warp_id * 32;
  unsigned members = mask & warp.alive;
  if (members & ~warp.exchanging) return;
  MTC_FOR_LANES(lane, members) {
    if ((lanes[lane].mask & warp.alive) != members) return;
  }
  lanes[__builtin_ctz(members)].combine(lanes, members);
  warp.exchanging &= ~members;
  MTC_FOR_LANES(lane, members) make_ready(warp_id * 32 + lane);
}

// When no thread can run, the lanes of each warp that are earliest in the source go on together,
// much as hardware brings a divided warp back into step.
static inline void converge(unsigned warp_id) {
  Warp& warp = team.warps[warp_id];
  Thread* lanes = team.threads + warp_id * 32;
  unsigned members = 0;
  int earliest = __INT_MAX__;
  MTC_FOR_LANES(lane, warp.converging) {
    if (lanes[lane].place.line < earliest) members = 0, earliest = lanes[lane].place.line;
    if (lanes[lane].place.line == earliest) members |= 1u << lane;
  }
  warp.converging &= ~members;
  MTC_FOR_LANES(lane, members) {
    lanes[lane].result = members;
    make_ready(warp_id * 32 + lane);
  }
}

__attribute__((noinline)) static void find_work() {
  if (team.alive == 0) return_to_launcher();
  unsigned warp_count = (team.size + 31) / 32;
  for (unsigned warp = 0; warp < warp_count; ++warp) converge(warp);
  for (unsigned warp = 0; warp < warp_count && team.first_ready == team.end_ready; ++warp) {
    MTC_FOR_LANES(lane, team.warps[warp].exchanging) {
      Thread& stuck = team.threads[warp * 32 + lane];
      threadIdx = stuck.index;
      fail(stuck.place, "threads reach a warp operation unevenly: ",
           "some that its mask names are waiting elsewhere");
    }
  }
}

// Runs other threads until this one has been made ready again.
__attribute__((noinline)) static void wait() {
  if (team.first_ready == team.end_ready) find_work();
  Thread& self = team.threads[team.current];
  team.current = team.ready[team.first_ready++ % 1024];
  Thread& next = team.threads[team.current];
  threadIdx = next.index;
  if (&next != &self) switch_context(&self.context, next.context);
}

__attribute__((cold)) static inline void check_same_barrier(Place here, Place there) {
  if (here.line == there.line && !__builtin_strcmp(here.file, there.file)) return;
  char detail[512];
  __builtin_snprintf(detail, sizeof detail, "others wait at %s:%d", there.file, there.line);
  fail(here, "threads reach a barrier unevenly: ", detail);
}

static inline void barrier(bool vote, Place place) {
  if (team.arrived == 0) team.threads[team.current].place = place;
  team.at_barrier[team.arrived++] = team.current;
  Place first = team.threads[team.at_barrier[0]].place;
  if (place.line != first.line || place.file != first.file) check_same_barrier(place, first);
  team.votes += vote;
  if (team.arrived == team.alive) release_barrier();
  wait();
}

static inline unsigned long long exchange(unsigned mask, unsigned long long value, int source,
                                          Combine combine, Place place) {
  Thread& self = team.threads[team.current];
  self.mask = mask | 1u << lane_id();
  self.value = value;
  self.source = source;
  self.combine = combine;
  self.place = place;
  team.warps[team.current / 32].exchanging |= 1u << lane_id();
  try_exchange(team.current / 32, self.mask);
  wait();
  return self.result;
}

// Waits for the lanes that take the same path, and returns their mask.
static inline unsigned fall_into_step(Place place) {
  Thread& self = team.threads[team.current];
  self.place = place;
  team.warps[team.current / 32].converging |= 1u << lane_id();
  wait();
  return self.result;
}

static void run_thread() {
  team.run_body(team.body);
  unsigned warp_id = team.current / 32;
  Warp& warp = team.warps[warp_id];
  warp.alive &= ~(1u << lane_id());
  if (--team.alive == team.arrived) release_barrier();
  MTC_FOR_LANES(lane, warp.exchanging) {
    if (warp.exchanging >> lane & 1) try_exchange(warp_id, team.threads[warp_id * 32 + lane].mask);
  }
  wait();
}

static inline void run_block() {
  team.alive = team.size;
  team.first_ready = team.end_ready = team.arrived = team.votes = 0;
  for (unsigned first = 0; first < team.size; first += 32) {
    team.warps[first / 32] = {team.size - first < 32 ? (1u << (team.size - first)) - 1 : ~0u};
  }
  for (unsigned id = 0; id < team.size; ++id) {
    // Staggered, or the tops of all stacks would compete for the same cache lines.
    char* top = mtc_stacks + (id + 1) * stack_bytes - id % 128 * 320;
    team.threads[id].context = new_context(top, run_thread);
    if (id) make_ready(id);
  }
  team.current = 0;
  threadIdx = {0, 0, 0};
  switch_context(&team.launcher, team.threads[0].context);
#ifdef MTC_ADDRESS_SANITIZER
  // Frames that never returned have left their guard zones marked.
  size_t used = team.failed ? stack_bytes : 48 * 1024;
  for (size_t id = 1; id <= team.size; ++id) unpoison(mtc_stacks + id * stack_bytes - used, used);
#endif
}

template <class F> int run_grid(dim3 grid, dim3 shape, unsigned shared_bytes, F body) {
  if (!begin_grid(grid, shape, shared_bytes)) return 1;
  team.run_body = [](void* body) { (*(F*)body)(); };
  team.body = &body;
  team.failed = false;
  team.size = 0;
  MTC_FOR_EACH(threadIdx, shape) team.threads[team.size++].index = threadIdx;
  if (team.size == 0) return 0;
  MTC_FOR_EACH(blockIdx, grid) {
    run_block();
    if (team.failed) return 1;
  }
  return 0;
}

}  // namespace mtc
