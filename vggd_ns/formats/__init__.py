"""Arrays to scene files, and back."""
