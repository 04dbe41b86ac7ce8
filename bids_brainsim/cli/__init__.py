"""Arguments in, one message and an exit code out."""
