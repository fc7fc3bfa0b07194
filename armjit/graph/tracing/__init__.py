"""Specialization for all shapes at once: unknown extents become symbols, and shape arithmetic expressions."""
