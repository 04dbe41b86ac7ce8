"""The power of a planned study of two groups, and the doubt that a small pilot leaves about it."""
