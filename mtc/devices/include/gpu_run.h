// Runs many calls of one kernel in one launch.
//
// A call's blocks are consecutive: first any helpers, which do its chores, then its own. Where
// calls wait for each other, blocks take tickets, so each waits only for blocks already running.
namespace mtc_table {

constexpr unsigned TIMED_BLOCKS = 8192;  // In a larger grid, only the last ones look at the clock.

// The first arguments of mtc_run, for a launch that is replayed with others each time.
struct Step {
  const Part* part;
  i64 first, count;
  unsigned* tickets;
};

struct Call {
  const Part* part;
  i64 row, flip;
  unsigned block, helpers, blocks;  // `block` and `blocks` count the helpers too.
  int threads_left;
  bool has_chores, counts_out;
  i64 arguments[MTC_PARAMETERS + 1];
};

MTC_INLINE void await(const unsigned* finished, unsigned least) {
  while (acquire(finished) < least) {
  }
}

// The position of the call that owns a block, and the block's number within that call.
MTC_INLINE i64 owner(const Series& first_block, i64 first, i64 count, unsigned& block) {
  if (count == 1) return first;
  if (!first_block.indirect) {
    unsigned earlier = block / (unsigned)first_block.step;
    block -= earlier * (unsigned)first_block.step;
    return first + earlier;
  }
  i64 wanted = first_block[first] + block, low = first, high = first + count;
  while (high - low > 1) {
    i64 middle = (low + high) / 2;
    if (first_block[middle] <= wanted) low = middle;
    else high = middle;
  }
  block = wanted - first_block[low];
  return low;
}

MTC_INLINE void begin(const Part& part, i64 first, i64 count, unsigned block, Call& call) {
  i64 row = part.order[owner(part.first_block, first, count, block)];
  unsigned x = part.grid_x[row], y = part.grid_y[row], z = part.grid_z[row];
  unsigned helpers = part.helpers[row], blocks = helpers + x * y * z, own = block - helpers;
#pragma unroll
  for (int index = 0; index < MTC_PARAMETERS; ++index) call.arguments[index] = part.arguments[index][row];
  call.part = &part;
  call.row = row;
  call.flip = part.flip[row];
  call.block = block;
  call.helpers = helpers;
  call.blocks = blocks;
  call.has_chores = part.chore_count && (block < helpers || !helpers);
  call.counts_out = part.finished || blocks - block <= TIMED_BLOCKS;
  mtc_quiet = part.quiet[row];
  mtc_grid.x = x, mtc_grid.y = y, mtc_grid.z = z;
  mtc_block.x = own, mtc_block.y = mtc_block.z = 0;
  if (own >= x && block >= helpers) mtc_block.x = own % x, mtc_block.y = own / x % y, mtc_block.z = own / x / y;

  if (block >= helpers && helpers) {
    await(part.finished + part.first_row + row, helpers);
  } else {
    for (i64 index = 0; index < part.wait_count; ++index) {
      i64 producer = part.waits[index][row];
      if (producer >= 0) await(part.finished + producer, DONE);
    }
  }
  if (block == (helpers < blocks ? helpers : 0)) part.started[part.first_row + row] = now();
}

// Run by the last thread to leave a block.
MTC_INLINE void end(const Call& call) {
  const Part& part = *call.part;
  i64 row = part.first_row + call.row;
  if (call.blocks == 1) part.ended[row] = now();
  else atomicMax(part.ended + row, now());
  if (!part.finished) return;
  __threadfence();
  if (call.blocks > 1) {
    if (atomicAdd(part.finished + row, 1u) + 1 < call.blocks) return;
    __threadfence();
  }
  if (call.flip) {
    flip_bit(call.flip);
    __threadfence();
  }
  *(volatile unsigned*)(part.finished + row) = DONE;
}

}  // namespace mtc_table

// A kernel that can't be fused gets its own grid, with `mtc_skipped` helpers launched before it.
// With a count of 0, `mtc_part` points to a Step.
MTC_KERNEL void MTC_BOUNDS mtc_run(const mtc_table::Part* __restrict__ mtc_part,
                                   long long mtc_first, long long mtc_count, unsigned* mtc_tickets,
                                   long long mtc_skipped) {
  __shared__ mtc_table::Call mtc_call;
  const unsigned mtc_threads = blockDim.x * blockDim.y * blockDim.z;
  const unsigned mtc_thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  if (mtc_thread == 0) {
    unsigned block = mtc_skipped + blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    mtc_table::Step step = {mtc_part, mtc_first, mtc_count, mtc_tickets};
    if (!mtc_count) step = *(const mtc_table::Step*)mtc_part;
    if (step.tickets) block = atomicAdd(step.tickets, 1u);
    mtc_call.threads_left = mtc_threads;
    mtc_table::begin(*step.part, step.first, step.count, block, mtc_call);
  }
  __syncthreads();
  if (mtc_call.has_chores) {
    long long lane = (long long)mtc_call.block * mtc_threads + mtc_thread;
    long long lanes = (long long)(mtc_call.helpers ? mtc_call.helpers : 1) * mtc_threads;
#pragma unroll 1
    for (int index = 0; index < mtc_call.part->chore_count; ++index) {
      const mtc_table::Span& chore = mtc_call.part->chores[index];
      mtc_table::add_sum(chore, mtc_call.row, mtc_table::apply(chore, mtc_call.row, lane, lanes));
    }
    __syncthreads();
  }
  if (mtc_call.block >= mtc_call.helpers) {
#define MTC_ADDRESS(index) mtc_call.arguments[index]
    MTC_LOAD_ARGUMENTS
    MTC_CALL;
  }
  // No barrier here: threads that returned early would pair it with one of the kernel's own.
  if (mtc_call.counts_out) {
    __threadfence_block();
    if (atomicSub(&mtc_call.threads_left, 1) == 1) mtc_table::end(mtc_call);
  }
}
