"""Which exceptions pass a fault on, and which are bugs of the code that handles it."""

import contextlib
import json
import sys
from typing import NoReturn

import pytest
from botocore.exceptions import ClientError

from holdback import fail
from tests.helpers import put, simulate

OUTLASTING = fail("n1: PUT k", "500", times=99)


class Down(Exception):
    pass


def translate(error):
    raise LookupError(error.response["Error"]["Code"])


def fallback():
    raise Down("the fallback is broken")


def abort(status) -> NoReturn:
    raise Down(status)


@contextlib.contextmanager
def translating():
    try:
        yield
    except ClientError:
        raise ValueError("storage down") from None


def handling(handler):
    source = f"def run(node):\n try: put('k')\n except ClientError as error:\n  {handler}"
    exec(source, scope := dict(globals()))
    return scope["run"]


@pytest.mark.parametrize(
    ("handler", "kind"),
    [
        ("raise", ClientError),
        ("raise RuntimeError('storage down')", RuntimeError),
        ("raise KeyError from None", KeyError),
        ("raise Down from error", Down),
        ("translate(error)", LookupError),
        ("abort(503)", Down),
        ("raise TypeError('storage down')", TypeError),
        ("errors = [error]\n raise Down('gave up', errors)", Down),
        ("sys.exit(1)", SystemExit),
        ("with translating(): raise", ValueError),
        ("try: fallback()\n  except Down: raise OSError('both are down')", OSError),
    ],
)
def test_a_deliberate_raise_passes_the_fault_on(handler, kind):
    assert type(simulate(handling(handler), OUTLASTING)) is kind
    assert sys.exception() is None


@pytest.mark.parametrize(
    ("handler", "kind"),
    [
        ("(node.disk / 'spool' / 'k').write_text('')", FileNotFoundError),
        ("json.loads('{')", json.JSONDecodeError),
        ("fallback()", Down),
        ("json.dumps({'error': error})", TypeError),
        ("raise 'down'", TypeError),
        ("raise Down from str(error)", TypeError),
        ("raise UnicodeDecodeError", TypeError),
        ("error.response['absent']", KeyError),
        ("try: fallback()\n  except Down: raise", Down),
        ("put('other', IfMatch='\"no\"')", ClientError),
        ("assert not error", AssertionError),
    ],
)
def test_an_error_from_another_operation_is_a_bug(handler, kind):
    with pytest.raises(kind) as raised:
        simulate(handling(handler), OUTLASTING)
    assert ("raises=..." in "".join(raised.value.__notes__[:-1])) == (kind is not AssertionError)


def test_a_raise_is_a_bug_where_no_fault_is_being_handled():
    def run(_):
        with contextlib.suppress(ClientError):
            put("k")
        raise Down

    with pytest.raises(Down):
        simulate(run, OUTLASTING)
