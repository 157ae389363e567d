"""Assembling a cohort: slides, patients and tables of labels in, one cohort table out."""
