"""Every use of another project's private API, one module per project."""
