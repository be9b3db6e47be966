"""One frame's Gaussians: surfels at the photos' size, or the network's own."""
