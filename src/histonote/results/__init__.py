"""A run's folder, which `run` writes and `review` reads."""
