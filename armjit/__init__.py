"""armjit compiles .tflite and .onnx models to native code for this CPU."""
