"""Notes in, headings out (Baghdadi et al., TocBERT)."""

DEFAULT_DETECTOR = "builtin"
