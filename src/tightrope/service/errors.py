"""Errors as JSON that names the cause."""

from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.responses import Response

from tightrope._utils.errors import BudgetExhausted, UnknownDecision
from tightrope.service.storage.base import StorageError


class Refusal(HTTPException):
    """A request that is turned down: its HTTP status, a code for programs and a message for people."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, message)
        self.body = to_json({"error": code, "message": message})

    def response(self) -> Response:
        response = Response(self.body, self.status_code, media_type="application/json")
        if self.status_code == 401:
            response.headers.append("WWW-Authenticate", "Bearer")
            response.headers.append("WWW-Authenticate", 'Basic realm="tightrope"')
        if self.status_code == 503:
            response.headers["Retry-After"] = "1"
        return response


def refusal_for(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case BudgetExhausted():
            return Refusal(409, "budget_exhausted", str(error))
        case UnknownDecision():
            return Refusal(404, "unknown_decision", str(error))
        case ValueError() | TypeError():
            return Refusal(422, "invalid", str(error))
        case StorageError():
            return Refusal(503, "storage", str(error))
    return Refusal(500, "internal", "the server failed and recorded nothing; it has printed the cause")
