"""Models, training, decoding and scoring."""
