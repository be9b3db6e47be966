"""The Waymo Open Dataset's Perception set, version 1."""
