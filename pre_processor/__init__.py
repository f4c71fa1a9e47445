"""From files or the Hub to clean pairs, tokens and batches."""
