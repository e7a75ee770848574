"""The `insitu` and `insitu-opt` commands."""
