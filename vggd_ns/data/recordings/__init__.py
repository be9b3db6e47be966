"""From the files that each sensor recorded to frames, bins and splits. A layout only lists the files."""
