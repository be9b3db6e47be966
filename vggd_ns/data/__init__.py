"""Files to records and back. docs/data.md describes the layouts."""
