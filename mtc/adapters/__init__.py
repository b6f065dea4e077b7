"""The interfaces of `concurrent.futures`, Dask and Parsl, on top of an engine."""
