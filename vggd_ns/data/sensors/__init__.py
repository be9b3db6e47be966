"""Images, lenses and LiDAR files."""
