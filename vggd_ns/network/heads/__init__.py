"""From the neck's features to Gaussians."""
