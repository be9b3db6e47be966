"""Files that hold many images and sweeps, which are read in place."""
