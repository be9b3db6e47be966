"""What a run and a model folder store, with their format versions and migrations."""
