"""Slides, patients and tables of labels in, one cohort table out."""
