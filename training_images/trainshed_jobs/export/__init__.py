"""Export of a version to SavedModel and ONNX, and of training curves to TensorBoard."""
