"""From a BIDS dataset to a checked list of scans with their classes."""
