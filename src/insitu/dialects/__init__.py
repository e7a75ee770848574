"""What each op is. `insitu.dialects.NAME` is imported when an op of that dialect is first met."""
