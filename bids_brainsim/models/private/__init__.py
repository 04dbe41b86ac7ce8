"""The differentially private model. curator.py is its only way to real data."""
