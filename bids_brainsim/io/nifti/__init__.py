"""Image files, grids, masks and intensity normalization."""
