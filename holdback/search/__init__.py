"""Strategies, shrinking, exhaustive mode and stored examples."""
