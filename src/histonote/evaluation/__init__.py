"""Predictions and labels in, figures out."""
