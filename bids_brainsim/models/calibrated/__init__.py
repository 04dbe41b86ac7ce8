"""The calibrated model. docs/calibrated.md has its equations."""
