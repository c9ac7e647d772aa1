"""Estimates whether going on with a run is futile."""
