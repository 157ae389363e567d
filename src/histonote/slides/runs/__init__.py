"""Long runs: a job for each slide, done in a child process here or on a Dask cluster."""
