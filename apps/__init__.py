"""Real workflows, written with mtc's public names alone. Run one with `python -m apps.NAME`."""
