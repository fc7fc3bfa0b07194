"""What armjit needs of the process and the operating system, and the limits on what it takes from them."""
