"""Programs that holdback and its peers all run. Nothing here knows which tool is running it."""

import asyncio
import queue
import sqlite3
import threading
import time

BUCKET = "cells"


class Host:
    """Alarms in SQLite, uploaded before each reply. With ``reuses``, it has celld's race."""

    def __init__(self, s3, reuses):
        self.s3, self.reuses, self.entries, self.count = s3, reuses, {}, 0
        self.db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self.db.execute("CREATE TABLE alarms (cell PRIMARY KEY, at)")

    def new_entry(self, cell, at):
        """The key to put, unless the alarm can ride on the one that is there."""
        self.count += 1
        if not (self.reuses and self.entries.get(cell, "~") <= f"{cell}/{at}/0"):
            return f"{cell}/{at}/{0 if self.reuses else self.count}"
        return None

    def put(self, key):
        self.s3.put_object(Bucket=BUCKET, Key=key)

    def store(self, cell, at):
        self.db.execute("REPLACE INTO alarms VALUES (?, ?)", [cell, at])

    def upload(self):
        self.s3.put_object(Bucket=BUCKET, Key="data", Body=self.db.serialize())

    def delete(self, key):
        self.s3.delete_object(Bucket=BUCKET, Key=key)

    def forget(self, key):
        self.entries = {cell: entry for cell, entry in self.entries.items() if entry != key}

    def has_entry(self):
        return self.s3.list_objects_v2(Bucket=BUCKET, Prefix="a/")["KeyCount"] > 0


class AsyncHost(Host):
    async def start(self):
        self.lock, self.jobs = asyncio.Lock(), asyncio.Queue()
        self.cleaner = asyncio.create_task(self.clean())
        return self

    async def set_alarm(self, cell, at):
        async with self.lock:
            if key := self.new_entry(cell, at):
                await asyncio.to_thread(self.put, key)
                self.entries[cell] = key
            self.store(cell, at)
            await asyncio.to_thread(self.upload)

    async def delete_alarm(self, cell):
        async with self.lock:
            self.store(cell, None)
            await asyncio.to_thread(self.upload)
            if cell in self.entries:
                self.jobs.put_nowait(self.entries[cell])

    async def clean(self):
        while key := await self.jobs.get():
            await asyncio.to_thread(self.delete, key)
            self.forget(key)


async def three_calls(s3, reuses, pause):
    host = await AsyncHost(s3, reuses).start()
    await host.set_alarm("a", 600)
    await host.delete_alarm("a")
    await asyncio.sleep(pause)
    await host.set_alarm("a", 605)
    host.jobs.put_nowait(None)
    await host.cleaner
    assert host.has_entry()


class ThreadedHost(Host):
    def __init__(self, s3, reuses):
        super().__init__(s3, reuses)
        self.jobs = queue.Queue()

    def client(self):
        for at in (600, None, 605):
            if at and (key := self.new_entry("a", at)):
                self.put(key)
                self.entries["a"] = key
            self.store("a", at)
            self.upload()
            if at is None:
                self.jobs.put(self.entries["a"])
                time.sleep(0.02)  # enough for the cleanup, nearly always

    def clean(self):
        self.delete(key := self.jobs.get())
        self.forget(key)


async def three_calls_with_a_thread(s3, reuses, pause):
    host = ThreadedHost(s3, reuses)
    (cleaner := threading.Thread(target=host.clean)).start()
    host.client()
    cleaner.join()
    assert host.has_entry()


async def yields(tasks=3, turns=300):
    async def spin():
        for _ in range(turns):
            await asyncio.sleep(0)

    await asyncio.gather(*(spin() for _ in range(tasks)))


ACCOUNTS = "CREATE TABLE accounts (id int PRIMARY KEY, n int); INSERT INTO accounts VALUES (1, 0)"


def deposit(connect):
    with connect() as db:
        (n,) = db.execute("SELECT n FROM accounts WHERE id = 1 FOR UPDATE").fetchone()
        db.execute("UPDATE accounts SET n = %s WHERE id = 1", [n + 1])


EXCHANGES = 20


async def serve_http():
    from aiohttp import web

    async def echo(request):
        return web.json_response(await request.json())

    app = web.Application()
    app.router.add_post("/echo", echo)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "server", 8080).start()
    return runner


async def ask_over_http():
    import aiohttp

    await asyncio.sleep(1)  # for the server to start
    async with aiohttp.ClientSession() as session:
        for number in range(EXCHANGES):
            async with session.post("http://server:8080/echo", json=number) as reply:
                assert await reply.json() == number
