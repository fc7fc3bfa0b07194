"""The configure stage, with a module for each kind of kernel. `stage` explains it."""
