"""The fused CPU path: small networks learn and act in compiled code, without PyTorch."""
