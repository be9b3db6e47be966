"""Commands that get a machine and its data ready."""
