"""From a subgraph to a plan: which kernels run, on which memory."""
