"""Sweeps and measurements built on the engine."""
