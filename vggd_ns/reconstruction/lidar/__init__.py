"""The fit to LiDAR: a stage after the network, with no weights of its own."""
