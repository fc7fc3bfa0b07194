"""The kernels. Each is a value that holds what is baked in, and emits its code over `staging`."""
