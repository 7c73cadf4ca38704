"""get() times out on a finished job if SUBSCRIBE reaches Redis late."""

import socket
import subprocess
import threading
import time

import pytest
from celery import Celery
from celery.contrib.testing.worker import start_worker
from celery.exceptions import TimeoutError
from redis.connection import AbstractConnection

with socket.create_server(("127.0.0.1", 0)) as probe:
    PORT = str(probe.getsockname()[1])
URL = f"redis://127.0.0.1:{PORT}"
send = AbstractConnection.send_command


def late_send(self, *args, **kwargs):
    """Celery does not wait for this reply, so a late send is the same as a slow packet."""
    if args[0] != "SUBSCRIBE":
        send(self, *args, **kwargs)
        return
    self.connect()
    threading.Timer(4, send, (self, *args), kwargs).start()


app = Celery("jobs", broker=URL, backend=URL)


@app.task(name="double")
def double(n):
    time.sleep(1)  # It ends after the caller's one GET, and before its SUBSCRIBE lands.
    return 2 * n


AbstractConnection.send_command = late_send
command = ["redis-server", "--bind", "127.0.0.1", "--port", PORT, "--save", ""]
server = subprocess.Popen(command, stdout=subprocess.DEVNULL)
try:
    time.sleep(0.5)
    with start_worker(app, pool="solo", perform_ping_check=False):
        result = app.send_task("double", [2])
        with pytest.raises(TimeoutError):
            result.get(timeout=8)
        assert result.state == "SUCCESS"
finally:
    server.terminate()
