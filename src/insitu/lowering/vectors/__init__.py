"""Rewrites from vector code to vector code: fixing lengths, removing masks, and lowering ops."""
