"""The words and pictures that describe a run."""
