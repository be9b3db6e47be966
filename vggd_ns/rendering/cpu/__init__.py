"""A compiled rasteriser with gsplat's semantics."""
