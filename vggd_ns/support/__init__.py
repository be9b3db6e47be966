"""Errors, files, the console, the hub, devices and ranks."""
