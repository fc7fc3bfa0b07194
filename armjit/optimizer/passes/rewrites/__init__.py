"""The rewrites, by topic. Each is a small function of an Edit, a layer and its operation."""
