"""Exports trained models to ONNX in FP32, FP16 and INT8, and builds engines from the graphs."""
