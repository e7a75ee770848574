"""Scheduling primitives, one verb to a file. They choose nothing."""
