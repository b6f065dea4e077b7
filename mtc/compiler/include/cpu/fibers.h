// Runs a kernel whose threads wait for each other. Each thread of a block is a fiber, which runs
// until it must wait and then hands over to the next lane of its warp that is ready. A warp runs
// until all its lanes are at the barrier or have returned, and then the next warp does.
#pragma once

#include <cpu/switch.h>

extern "C" {
char* mtc_stacks;  // Set by the loader.
}

#define MTC_INLINED __attribute__((always_inline)) inline

// Other threads write through the same pointers, which Clang would take to be impossible.
#define __restrict__
#define __restrict

#define MTC_FOR_LANES(lane, mask)                                              \
  for (unsigned rest = mask, lane; rest && (lane = __builtin_ctz(rest), true); \
       rest &= rest - 1)

namespace mtc {

constexpr size_t stack_bytes = 640 * 1024;  // As in host.py.

using Word = unsigned long long;

struct alignas(64) Thread {
  Context context;
  uint3 index;
  unsigned lane;
  Place place;  // Where it waits for its warp.
};

// The warp that is running.
static struct Warp {
  Thread *lanes, *current;
  unsigned ready, alive, exchanging, converging, in_step;  // Sets of lanes.
  unsigned released_alive;  // Who was alive when `shown` was filled.
  unsigned masks[32];       // Whom each exchanging lane waits for.
  Word offered[32], shown[32];
} warp;

// The block that is running.
static struct Team {
  Thread threads[1024];
  unsigned size, warp_id;
  unsigned alive[32];  // Each warp's lanes.
  Place barrier;       // Where threads wait; its line is 0 while none does.
  unsigned votes, last_votes;
  Context launcher;
  void* body;
  bool failed;
} team;

static inline unsigned lane_id() { return warp.current->lane; }

static inline void return_to_launcher() { switch_context(&warp.current->context, &team.launcher); }

static inline void abandon_grid() {
  team.failed = true;
  return_to_launcher();
}

// The lanes whose partners have all arrived, with the same mask. Those that returned don't count.
static inline unsigned complete_exchanges() {
  unsigned complete = 0;
  for (unsigned waiting = warp.exchanging; waiting;) {
    unsigned members = warp.masks[__builtin_ctz(waiting)] & warp.alive, agreeing = 0;
    for (unsigned lane = 0; lane < 32; ++lane) {
      agreeing |= unsigned((warp.masks[lane] & warp.alive) == members) << lane;
    }
    if ((agreeing & waiting) == members) complete |= members;
    waiting &= ~agreeing;
  }
  return complete;
}

// The lanes that are earliest in the source go on together, much as hardware brings a divided
// warp back into step.
static inline unsigned earliest_converging() {
  unsigned members = 0;
  int earliest = __INT_MAX__;
  MTC_FOR_LANES(lane, warp.converging) {
    int line = warp.lanes[lane].place.line;
    if (line < earliest) members = 0, earliest = line;
    if (line == earliest) members |= 1u << lane;
  }
  return members;
}

static inline void enter_warp(unsigned id) {
  team.warp_id = id;
  warp.lanes = team.threads + id * 32;
  warp.ready = warp.alive = team.alive[id];
}

// After the last warp, every thread that is alive is at the barrier.
static inline void enter_next_warp() {
  team.alive[team.warp_id] = warp.alive;
  do {
    unsigned next = team.warp_id + 1;
    if (next * 32 >= team.size) {
      if (team.barrier.line == 0) return_to_launcher();
      team.last_votes = team.votes;
      next = team.votes = team.barrier.line = 0;
    }
    enter_warp(next);
  } while (!warp.ready);
}

// Makes some lanes ready, once none is.
__attribute__((noinline)) static void find_work() {
  if (!(warp.exchanging | warp.converging)) {
    enter_next_warp();
  } else if ((warp.ready = complete_exchanges())) {
    warp.exchanging &= ~warp.ready;
    warp.released_alive = warp.alive;
    __builtin_memcpy(warp.shown, warp.offered, sizeof warp.shown);
  } else if (warp.converging) {
    warp.ready = warp.in_step = earliest_converging();
    warp.converging &= ~warp.ready;
  } else {
    Thread& stuck = warp.lanes[__builtin_ctz(warp.exchanging)];
    threadIdx = stuck.index;
    fail(stuck.place, "threads reach a warp operation unevenly: ",
         "some that its mask names are waiting elsewhere");
  }
}

static MTC_INLINED void run_next(Context* from) {
  Thread* next = warp.current = warp.lanes + __builtin_ctz(warp.ready);
  warp.ready &= warp.ready - 1;
  threadIdx = next->index;
  switch_context(from, &next->context);
}

// Runs other threads until this one has been made ready again.
static MTC_INLINED void wait() {
  if (__builtin_expect(!warp.ready, 0)) find_work();
  run_next(&warp.current->context);
}

__attribute__((noinline)) static void reach_other_barrier(Place here) {
  Place there = team.barrier;
  team.barrier = here;
  if (there.line == 0) return;
  if (here.line == there.line && !__builtin_strcmp(here.file, there.file)) return;
  char detail[512];
  __builtin_snprintf(detail, sizeof detail, "others wait at %s:%d", there.file, there.line);
  fail(here, "threads reach a barrier unevenly: ", detail);
}

static MTC_INLINED void barrier(Place place) {
  if (__builtin_expect(place.line != team.barrier.line || place.file != team.barrier.file, 0)) {
    reach_other_barrier(place);
  }
  wait();
}

// Waits for the lanes of `mask`, and returns those that came. Their values are in `warp.shown`
// until this thread waits again.
static MTC_INLINED unsigned exchange(unsigned mask, Word value, Place place) {
  unsigned lane = lane_id();
  warp.current->place = place;
  warp.masks[lane] = mask |= 1u << lane;
  warp.offered[lane] = value;
  warp.exchanging |= 1u << lane;
  wait();
  return mask & warp.released_alive;
}

// Waits for the lanes that take the same path, and returns their mask.
static MTC_INLINED unsigned fall_into_step(Place place) {
  warp.current->place = place;
  warp.converging |= 1u << lane_id();
  wait();
  return warp.in_step;
}

template <class F> void run_thread() {
  (*(F*)team.body)();
  warp.alive &= ~(1u << lane_id());
  wait();
}

// Staggered, or the tops of all stacks would compete for the same few places in the caches.
static inline char* stack_top(unsigned id) {
  return mtc_stacks + (id + 1) * stack_bytes - id % 128 * 320;
}

static inline void run_block(void (*start)()) {
  for (unsigned id = 0; id < team.size; ++id) {
    team.threads[id].context = new_context(stack_top(id), start);
  }
  for (unsigned first = 0; first < team.size; first += 32) {
    team.alive[first / 32] = team.size - first < 32 ? (1u << (team.size - first)) - 1 : ~0u;
  }
  warp.exchanging = warp.converging = team.votes = team.barrier.line = 0;
  enter_warp(0);
  run_next(&team.launcher);
#ifdef MTC_ADDRESS_SANITIZER
  // Frames that never returned have left their guard zones marked.
  size_t used = team.failed ? stack_bytes : 48 * 1024;
  for (size_t id = 1; id <= team.size; ++id) unpoison(mtc_stacks + id * stack_bytes - used, used);
#endif
}

template <class F> int run_grid(dim3 grid, dim3 shape, unsigned shared_bytes, F body) {
  if (!begin_grid(grid, shape, shared_bytes)) return 1;
  team.body = &body;
  team.failed = false;
  unsigned size = 0;
  MTC_FOR_EACH(team.threads[size].index, shape) team.threads[size].lane = size % 32, ++size;
  team.size = size;
  if (size == 0) return 0;
  MTC_FOR_EACH(blockIdx, grid) {
    run_block(run_thread<F>);
    if (team.failed) return 1;
  }
  return 0;
}

}  // namespace mtc
