"""The rules of canonicalization, one table for each kind of op."""
