"""Real SQLite, under the scheduler."""
