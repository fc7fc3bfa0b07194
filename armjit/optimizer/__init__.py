"""From a network to subgraphs on backends: rewrite, assign, partition, choose edge strategies."""
