"""A model at work: the network, then the fit to LiDAR, then detail."""
