"""The decompose stage, with a module for each family of layers. `stage` explains it."""
