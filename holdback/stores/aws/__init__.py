"""botocore's clients, on moto's state."""
