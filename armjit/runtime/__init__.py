"""Loaded networks: plans for each shape, their cache, state and profiles."""
