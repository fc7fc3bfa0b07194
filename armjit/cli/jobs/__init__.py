"""What a model's outputs mean: classes, boxes or a mask. Each is told by its outputs' form."""
