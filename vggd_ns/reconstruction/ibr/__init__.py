"""Image-based rendering: novel views whose colours come straight from the photos, through the RGB-D frames' depth."""
