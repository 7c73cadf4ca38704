"""Systems under test. Production-style code that never imports holdback."""
