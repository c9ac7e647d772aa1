"""The Ray actors. Each is thin: its work is a plain class in `heptad.runtime`."""
