"""Cache keys, and the storage that all caches share."""
