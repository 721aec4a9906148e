"""Repeatable linear algebra."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any, cast

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[Any]:
    """BLAS on several threads is slower at our sizes, and its rounding depends on how many there are."""
    return cast(AbstractContextManager[Any], _controller().limit(limits=1, user_api="blas"))
