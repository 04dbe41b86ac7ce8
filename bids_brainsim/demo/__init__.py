"""Phantom FDG PET, amyloid PET and DaT SPECT cohorts, made offline from the ICBM152 tissue maps."""
