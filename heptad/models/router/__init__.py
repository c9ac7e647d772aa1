"""Ranks tools for the state of a conversation."""
