"""A drive as its LiDAR saw it: surfels fitted to the recorded returns, and rays through them."""
