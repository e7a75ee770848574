"""The stages of a compilation. Start with `lower`, in `stages`."""
