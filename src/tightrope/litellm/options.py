"""The settings of one routed model name."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tightrope._utils.validation import unknown

TenantKind = Literal["team", "user", "key", "end_user"]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    url: str = "http://127.0.0.1:8000"
    bandit: str | None = None
    tenant: TenantKind | None = None
    patience: float = Field(2.0, gt=0)
    when_unreachable: str | None = None
    on_failure: dict[str, float] | None = None

    @classmethod
    def read(cls, model_name: str, given: object) -> Self:
        where = f"tightrope's settings for the model {model_name!r}"
        if not isinstance(given, dict | None):
            raise ValueError(f"{where} must be a mapping, such as {{url: ...}}: settings go under a model's name")
        try:
            return cls.model_validate(given or {})
        except ValidationError as error:
            problem = error.errors()[0]
            key = problem["loc"][0]
            cause = f"{key}: {problem['msg']}" if key in cls.model_fields else unknown("key", key, cls.model_fields)
            raise ValueError(f"{where}: {cause}") from None
