"""Scoring a model on val bins."""
