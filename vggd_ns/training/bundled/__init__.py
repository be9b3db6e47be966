"""How the bundled model is trained: `python -m vggd_ns.training.bundled --help`."""
