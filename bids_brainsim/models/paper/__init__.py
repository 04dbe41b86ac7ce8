"""The models of Martinez-Murcia et al. (2017)."""
