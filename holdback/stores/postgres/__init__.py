"""psycopg on a real PostgreSQL server.

Each connection of the program ends at a socket of holdback's own, and its messages are passed
to a server session only when the scheduler says so. Server sessions are kept between runs.
"""
