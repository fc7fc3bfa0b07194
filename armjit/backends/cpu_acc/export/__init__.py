"""An executable as an object file for C programs. docs/shipping.md says how those use it."""
