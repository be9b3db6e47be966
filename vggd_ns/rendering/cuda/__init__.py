"""Rendering with gsplat, and building it."""
