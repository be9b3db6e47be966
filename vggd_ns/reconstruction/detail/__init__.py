"""Detail: geometry carried up to the size of the photos, and coloured from them."""
