"""Finding scans, reading labels and writing derivatives."""
