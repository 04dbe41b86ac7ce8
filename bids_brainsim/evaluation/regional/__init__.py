"""The regional audit: the published model against its own cohort, by region and class."""
