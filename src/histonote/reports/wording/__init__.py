"""A report as mended words, and its sentences as tokens. Offsets are into the unchanged text."""
