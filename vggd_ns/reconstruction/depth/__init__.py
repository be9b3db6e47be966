"""The stages from the network's depth to an RGB-D frame. None has weights, so each serves any model."""
