"""`mtc.scaling`: a task's throughput against the processors that it may use."""
