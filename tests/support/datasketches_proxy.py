"""Gives the tests Apache DataSketches, which has no wheel for the Python versions that Cutline supports.

CUTLINE_DATASKETCHES_PYTHON names the interpreter of a second environment that has the wheel. That interpreter
runs this file as a server. Cutline runs unchanged in the test process, and its calls to the library are
forwarded over a pipe. Numbers, bytes and arrays are copied; the library's own objects stay in the server.
"""

import importlib
import operator
import os
import pickle
import subprocess
import sys
from importlib.util import find_spec

PYTHON_VARIABLE = "CUTLINE_DATASKETCHES_PYTHON"


def send_message(stream, message, get_object_id):
    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return get_object_id(value)

    Pickler(stream, protocol=5).dump(message)
    stream.flush()


def receive_message(stream, load_object):
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, object_id):
            return load_object(object_id)

    return Unpickler(stream).load()


class RemoteObject:
    def __init__(self, process, object_id):
        self._process, self._object_id = process, object_id

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return call_remotely(self._process, getattr, self, name)

    def __call__(self, *args, **kwargs):
        return call_remotely(self._process, operator.call, self, *args, **kwargs)


def call_remotely(process, function, *args, **kwargs):
    def get_object_id(value):
        return value._object_id if isinstance(value, RemoteObject) else None

    send_message(process.stdin, (function, args, kwargs), get_object_id)
    result = receive_message(process.stdout, lambda object_id: RemoteObject(process, object_id))
    if isinstance(result, Exception):
        raise result
    return result


def import_datasketches():
    """Import the library, or install its proxy in `sys.modules`. In CI, fail if neither is available."""
    from support.servers.programs import skip_or_fail

    if "datasketches" not in sys.modules and find_spec("datasketches") is None:
        python = os.environ.get(PYTHON_VARIABLE) or skip_or_fail(f"needs datasketches, or {PYTHON_VARIABLE}")
        # The server exits when its input closes, as it does when this process ends.
        process = subprocess.Popen([python, "-I", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        sys.modules["datasketches"] = call_remotely(process, importlib.import_module, "datasketches")
    return importlib.import_module("datasketches")


def serve_calls():
    objects = []

    def get_object_id(value):
        is_copied = isinstance(value, int | float | str | bytes | list | tuple | Exception | None)
        if is_copied or (isinstance(value, type) and issubclass(value, Exception)):
            return None
        objects.append(value)
        return len(objects) - 1

    while sys.stdin.buffer.peek(1):
        function, args, kwargs = receive_message(sys.stdin.buffer, objects.__getitem__)
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            result = error
        send_message(sys.stdout.buffer, result, get_object_id)


if __name__ == "__main__":
    serve_calls()
