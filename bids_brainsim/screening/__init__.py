"""Finding what is untidy in a cohort: missing parts, scans that cannot belong, rescans and label images."""
