// Runs calls of one kernel one after another.
namespace mtc_table {

// As mtc/devices/cpu.py fills it.
struct Host {
  int (*read_clock)(int, long*);
  i64 clock;
  volatile i64* running;  // The id of the call, for whoever finds this worker dead.
  const i64* ids;         // By shared row.
  u64 deadline;
  void (*do_chore)(const Span*, i64 row);  // The sweeper's, so that no kernel compiles it again.

  MTC_INLINE u64 now() const {
    long time[2];
    read_clock(clock, time);
    return time[0] * 1000000000ULL + time[1];
  }
};

constexpr i64 NO_CALL = -2, STOPPED_ITSELF = -1, POISONED_BYTES = 32;

template <class F>
MTC_INLINE void beyond_each_array(const Part& part, i64 row, F mark) {
  for (i64 index = 0; index < part.extent_count; ++index) {
    const Span& extent = part.extents[index];
    mark((void*)(extent.address[row] + extent.nbytes[row]), POISONED_BYTES);
  }
}

}  // namespace mtc_table

MTC_KERNEL const char* mtc_fault_text() { return mtc::fault_text(); }

MTC_KERNEL void mtc_run(const mtc_table::Host* mtc_host, const mtc_table::Part* mtc_table_part,
                        long long mtc_first, long long mtc_count, unsigned mtc_x, unsigned mtc_y,
                        unsigned mtc_z, unsigned mtc_shared_bytes) {
  const mtc_table::Part mtc_part = *mtc_table_part;
  mtc_table::u64 mtc_time = mtc_host->now();
  for (long long mtc_at = mtc_first; mtc_at < mtc_first + mtc_count; ++mtc_at) {
    const long long mtc_row = mtc_part.order[mtc_at], mtc_shared_row = mtc_part.first_row + mtc_row;
    if (mtc_host->ids) *mtc_host->running = mtc_host->ids[mtc_shared_row];
    for (long long index = 0; index < mtc_part.chore_count; ++index)
      mtc_host->do_chore(mtc_part.chores + index, mtc_row);
    if (mtc_part.chore_count) mtc_time = mtc_host->now();
    const dim3 mtc_grid(mtc_part.grid_x[mtc_row], mtc_part.grid_y[mtc_row], mtc_part.grid_z[mtc_row]);
    if (mtc_grid.x && mtc_grid.y && mtc_grid.z) {
      mtc::quiet = mtc_part.quiet[mtc_row];
#define MTC_ADDRESS(index) mtc_part.arguments[index][mtc_row]
      MTC_LOAD_ARGUMENTS
      mtc_table::beyond_each_array(mtc_part, mtc_row, mtc::poison);
      if (mtc::run_grid(mtc_grid, dim3(mtc_x, mtc_y, mtc_z), mtc_shared_bytes, [=] { MTC_CALL; }))
        mtc_part.damaged[mtc_shared_row] = mtc_table::STOPPED_ITSELF;
      mtc_table::beyond_each_array(mtc_part, mtc_row, mtc::unpoison);
    }
    if (long long bit = mtc_part.flip[mtc_row]) mtc_table::flip_bit(bit);
    mtc_part.started[mtc_shared_row] = mtc_time;
    mtc_part.ended[mtc_shared_row] = mtc_time = mtc_host->now();
    if (mtc_time > mtc_host->deadline) break;
  }
  *mtc_host->running = mtc_table::NO_CALL;
}
