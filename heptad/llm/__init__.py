"""Reaching language models."""
