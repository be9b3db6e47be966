"""From RGB-D frames to a first scene."""
