"""The lowerings, by kind of operator. Each turns a node into layers, whatever its opset."""
