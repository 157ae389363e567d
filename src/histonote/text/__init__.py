"""Notes in, headings out (Baghdadi et al., TocBERT)."""
