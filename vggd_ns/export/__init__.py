"""A whole drive to files."""
