"""The bind stage. `stage` explains it."""
