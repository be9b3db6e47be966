"""Simulated LiDAR: sensors, and the first hit of their beams among Gaussians."""
