"""Driving a scene again: other paths for the car, other traffic, and the sensors' readings there."""
