"""Linear algebra, transforms and statistics on plain arrays."""
