"""The service's bandits from Python. Importing this loads neither numba nor NumPy.

Every call is written once, in `AsyncClient`. `Client` runs the same calls on a thread of its own and waits for them.
"""

from tightrope.service.client.asynchronous import AsyncClient
from tightrope.service.client.blocking import Client
from tightrope.service.client.connection import ServiceError, ServiceUnavailable
from tightrope.service.client.replies import Decision, Decisions, Status

__all__ = ["AsyncClient", "Client", "Decision", "Decisions", "ServiceError", "ServiceUnavailable", "Status"]
