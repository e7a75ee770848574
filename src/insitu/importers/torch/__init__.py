"""From a PyTorch module to linalg."""
