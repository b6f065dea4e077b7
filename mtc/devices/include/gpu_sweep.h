// Carries out spans: one column of the grid for each, as there can be only 65,535 rows, and a warp
// for each piece of a buffer.
MTC_KERNEL void mtc_sweep(const mtc_table::Span* spans) {
  using namespace mtc_table;
  const Span span = spans[blockIdx.x];
  i64 warps = (i64)gridDim.y * blockDim.x / 32, lane = threadIdx.x % 32;
  i64 work = ((i64)blockIdx.y * blockDim.x + threadIdx.x) / 32;
  for (; work < span.count * span.pieces; work += warps) {
    i64 row = span.pieces == 1 ? work : work / span.pieces;
    u64 sum = apply(span, row, (work - row * span.pieces) * 32 + lane, span.pieces * 32);
    if (span.operation == SUM) {
      for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
      if (lane == 0) add_sum(span, row, sum);
    }
  }
}
