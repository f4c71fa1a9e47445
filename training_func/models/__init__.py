"""Loading and adapting transformers models, and their fast forward pass."""
