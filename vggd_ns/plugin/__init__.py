"""The nerfstudio plugin. Saved runs name its classes by module path, so those paths never change."""
