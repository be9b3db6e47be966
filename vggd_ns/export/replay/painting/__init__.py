"""New views of a recorded frame, from its own photos and from those of the frames around it."""
