"""The back ends. They allocate, copy, launch and record events; planning is shared."""
