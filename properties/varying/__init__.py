"""Random graphs with unknown extents. `python -m properties.varying.check` runs a campaign."""
