"""`demo`: a made-up cohort, and a run on it."""
