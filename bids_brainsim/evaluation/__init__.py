"""Arrays in, figures out: realism, use, privacy and the paper's experiments."""
