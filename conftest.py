"""Being here puts this folder on the path, so that tests can import model/ and machines/."""

import os

# Simulated code never reaches AWS. This keeps every other test from doing so too.
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
)
for _name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
    os.environ.pop(_name, None)


def pytest_configure(config):
    """Here, since the demo's copy of the suite has no pyproject.toml."""
    config.addinivalue_line("markers", "long: a slow test, for `make long`")
