"""The effects of classes and covariates on every voxel."""
