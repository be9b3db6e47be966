"""Contact sheets and video."""
