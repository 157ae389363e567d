"""Learned detectors of headings: the small one that ships, and TocBERT, which users train."""
