"""The generative models. Arrays only."""
