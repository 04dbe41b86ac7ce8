"""The quick evaluation: realism, use and privacy, with people held out."""
