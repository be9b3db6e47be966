"""A whole drive as one scene: a background, a sky and rigid actors."""
