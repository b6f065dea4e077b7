"""From the scheduler's records to reports, traces and live views."""
