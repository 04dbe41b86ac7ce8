"""The saved-model file. docs/saved-models.md describes it."""
