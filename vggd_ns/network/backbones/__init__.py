"""The frozen backbones."""
