"""The ways to run a machine: from Python, and as a test."""
