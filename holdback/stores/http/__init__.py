"""Outside services: a WSGI or ASGI application that answers at a URL."""
