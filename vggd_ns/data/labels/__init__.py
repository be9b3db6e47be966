"""Labels made by models."""
