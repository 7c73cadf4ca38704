"""Test fixtures that share one PostgreSQL row under advisory-lock leases."""
