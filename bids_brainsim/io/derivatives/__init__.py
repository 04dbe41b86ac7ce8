"""The synthetic BIDS derivatives dataset."""
