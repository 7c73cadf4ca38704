"""get() misses a key that was never absent, if set() replaces its file."""

import tempfile
import threading

from diskcache import Cache

with tempfile.TemporaryDirectory(dir=".") as folder:
    reader, writer = Cache(folder), Cache(folder)
    writer.set("k", b"a" * 50_000)
    fetch = reader.disk.fetch

    def late_fetch(*args):
        thread = threading.Thread(target=writer.set, args=("k", b"b" * 50_000))
        thread.start()
        thread.join()
        return fetch(*args)

    reader.disk.fetch = late_fetch
    assert reader.get("k") is None
