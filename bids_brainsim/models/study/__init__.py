"""People rather than scans: their visits, how they change, and what their scans of several tracers share."""
