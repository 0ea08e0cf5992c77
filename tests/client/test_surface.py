"""What help(), an editor and a traceback show of the public names."""

import inspect
import traceback
import typing

import pytest

import cutline
from cutline import errors

CLASSES = [cutline.Board, cutline.Database, cutline.aio.Board, cutline.aio.Database]
METHODS = [
    pytest.param(name, method, id=f"{kind.__module__}.{kind.__name__}.{name}")
    for kind in CLASSES
    for name, method in inspect.getmembers(kind, inspect.isfunction)
    if not name.startswith("_")
]


@pytest.mark.parametrize(("name", "method"), METHODS)
def test_a_method_shows_its_own_name_and_result_and_what_it_raises(name, method):
    signature = inspect.signature(method)
    assert method.__name__ == method.__code__.co_name == name
    assert next(iter(signature.parameters)) == "self"
    assert signature.return_annotation not in (signature.empty, typing.Any)
    assert "NodeRequest" not in str(signature)
    assert "raises" in method.__doc__.lower()


@pytest.mark.parametrize("name", errors.__all__)
def test_an_error_prints_under_the_name_that_it_is_imported_by(name):
    assert traceback.format_exception_only(getattr(cutline, name)("why")) == [f"cutline.{name}: why\n"]
