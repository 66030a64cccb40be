"""Grounding photos with a trained model, through PyTorch or ONNX Runtime."""
