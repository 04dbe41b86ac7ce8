"""Conditioning on numeric and categorical columns."""
