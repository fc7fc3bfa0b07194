"""The reader of .tflite models. `file` and `tensors` describe a file without importing any layer."""
