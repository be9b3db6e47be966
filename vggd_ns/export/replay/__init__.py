"""A whole dataset, drawn again from a moved or different rig."""
