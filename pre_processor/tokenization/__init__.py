"""Tokenizers and prompt templates: loading, extension, trimming and training."""
