"""The rules of ATen's ops. `table` says how to write one."""

from . import arithmetic, control, creation, indexing, numbers, products, views

__all__ = ["arithmetic", "control", "creation", "indexing", "numbers", "products", "views"]
