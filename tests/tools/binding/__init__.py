"""Helpers and slow checks of the Python package."""
