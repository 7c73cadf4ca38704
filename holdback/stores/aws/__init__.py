"""boto3's S3 client on moto's state."""
