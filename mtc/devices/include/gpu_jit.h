// Runs many calls of a compiled Python function in one launch, a thread for each.
MTC_EXPORT long long mtc_body(const long long* arguments);

namespace mtc_table {

MTC_INLINE bool is_ready(const Part& part, i64 row) {
  for (i64 index = 0; index < part.wait_count; ++index) {
    i64 producer = part.waits[index][row];
    if (producer >= 0 && acquire(part.finished + producer) != DONE) return false;
  }
  return true;
}

MTC_INLINE void run(const Part& part, i64 row) {
  i64 arguments[MTC_ARGUMENTS], shared_row = part.first_row + row;
  part.started[shared_row] = now();
  auto body = [](const i64* words) { return mtc_body(words); };
  call<MTC_DRAWS, MTC_ALLOCATES>(part, row, body, arguments, MTC_ARGUMENTS);
  part.ended[shared_row] = now();
  if (!part.finished) return;
  if (i64 bit = part.flip[row]) flip_bit(bit);
  __threadfence();
  *(volatile unsigned*)(part.finished + shared_row) = DONE;
}

}  // namespace mtc_table

// Where calls wait for each other, blocks take tickets, so each waits only for blocks that are
// running. No thread spins alone: a warp goes round together, and runs the calls that are ready.
extern "C" __global__ void mtc_run(const mtc_table::Part* __restrict__ part, long long first,
                                   long long count, unsigned* tickets) {
  __shared__ unsigned block;
  if (threadIdx.x == 0) block = tickets ? atomicAdd(tickets, 1u) : blockIdx.x;
  __syncthreads();
  long long position = (long long)block * blockDim.x + threadIdx.x;
  bool pending = position < count;
  long long row = pending ? part->order[first + position] : 0;
  while (__any_sync(~0u, pending)) {
    bool ready = pending && (!tickets || mtc_table::is_ready(*part, row));
    __syncwarp();
    if (ready) {
      mtc_table::run(*part, row);
      pending = false;
    }
  }
}
