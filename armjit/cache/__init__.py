"""The cache folder. It keeps object code, plans and packed weights, so that a second start is quick."""
