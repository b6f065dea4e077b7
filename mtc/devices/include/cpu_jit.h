// Makes the loop of cpu_run.h call a compiled Python function. mtc/devices/jit.py fills these in.
extern "C" {
long long (*mtc_body)(const long long*);
long long* mtc_arguments;
int mtc_argument_count;
}

#define MTC_LOAD_ARGUMENTS
#define MTC_CALL \
  mtc_table::call<true, true>(*mtc_table_part, mtc_row, mtc_body, mtc_arguments, mtc_argument_count)
