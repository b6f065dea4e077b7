MTC_KERNEL void mtc_sweep(const mtc_table::Span* spans, mtc_table::i64 count) {
  using namespace mtc_table;
  for (i64 index = 0; index < count; ++index) {
    const Span span = spans[index];
    for (i64 row = 0; row < span.count; ++row) add_sum(span, row, apply(span, row, 0, 1));
  }
}

MTC_KERNEL void mtc_chore(const mtc_table::Span* span, mtc_table::i64 row) {
  mtc_table::add_sum(*span, row, mtc_table::apply(*span, row, 0, 1));
}
