"""Runs passes by the names that `insitu-opt` knows them by."""

from insitu.pipeline.passes.manager import in_running_order, read_pipeline, run_step


def run_flags(module, *flags):
    """Each flag is a pass, with any options in braces. The module is verified after each."""
    for step in in_running_order(read_pipeline(",".join(flags))):
        run_step(module, step)
    return module


def passes(*flags):
    return lambda module: run_flags(module, *flags)
