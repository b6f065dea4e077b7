"""Parameter sweeps: a table of parameters in, a table of results out."""
