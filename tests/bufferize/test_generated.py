"""Random programs: tensor semantics, buffers on poisoned memory and native code all agree."""

from hypothesis import HealthCheck, given, settings
from support.bufferized import check_everywhere
from support.programs import programs


@settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(programs())
def test_every_way_of_running_agrees(program):
    check_everywhere(program.text, program.inputs)
