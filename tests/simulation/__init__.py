"""A seeded fault simulator: one thread, a virtual clock, and the production core, effect protocol and Redis script.

`instance` and `executor` stand in for the asyncio code around those, and follow it step for step.
"""
