"""Our part of nerfstudio's viewer."""
