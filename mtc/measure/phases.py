"""The parts into which a run's time is divided."""

PHASES = {
    "script": "your own code, between calls",
    "start": "waiting for workers and batch jobs to start",
    "submit": "making calls and capturing their arguments",
    "queue": "scheduling, and the way to a worker",
    "compile": "compiling kernels, or loading them from the cache",
    "transfer": "copies to and from the device",
    "launch": "planning and issuing launches",
    "kernel": "the tasks' own work",
    "check": "guards and checksums",
    "return": "the way back, and the vote",
    "lost": "work that crashed, timed out or was cancelled",
}

# What a worker times itself.
WORKER_PHASES = ("compile", "transfer", "launch", "kernel", "check")
# What every call goes through, so that there are medians and percentiles to give.
CALL_PHASES = ("submit", "queue", *WORKER_PHASES, "return")
