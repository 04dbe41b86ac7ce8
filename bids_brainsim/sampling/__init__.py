"""Drawing subjects to order from a fitted model."""
