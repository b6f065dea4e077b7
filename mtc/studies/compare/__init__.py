"""`mtc.compare`: where a task or a workflow parts from its reference."""
