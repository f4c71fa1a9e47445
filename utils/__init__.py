"""Settings, errors, the run directory and reporting. Nothing here imports torch."""
