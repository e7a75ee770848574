"""What is known of indices and sizes."""

from .bounds import known_divisor, upper_bound
from .inequalities import Prover, lane_count
from .linear import Linear, LinearForms, of_expression
from .trips import count_trips, static_trips, trip_count

__all__ = [
    "Linear",
    "LinearForms",
    "Prover",
    "count_trips",
    "known_divisor",
    "lane_count",
    "of_expression",
    "static_trips",
    "trip_count",
    "upper_bound",
]
