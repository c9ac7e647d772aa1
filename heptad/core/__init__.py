"""The decisions of a run, with no I/O, clock or randomness. Start at `step.decide`."""
