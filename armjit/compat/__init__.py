"""Other engines' interfaces, over armjit."""
