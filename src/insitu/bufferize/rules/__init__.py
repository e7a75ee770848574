"""The effects and rewrites of each dialect's ops on tensors."""
