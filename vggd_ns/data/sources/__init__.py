"""The layouts that `--data` reads."""
