"""Sentence pairs as text: sources, filters, the hold-out and statistics."""
