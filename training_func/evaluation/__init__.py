"""Evaluation sets, metrics, and the comparison of systems."""
