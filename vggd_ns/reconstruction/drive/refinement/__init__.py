"""Optimising a scene against its photos and its LiDAR."""
