"""Scores of pictures and of depth."""
