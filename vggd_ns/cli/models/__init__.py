"""Commands that train and score models."""
