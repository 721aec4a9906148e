"""The bodies of requests and replies, and their limits. A request's keys are the arguments of the call in Python."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from types import GenericAlias
from typing import Annotated, Any, NotRequired, get_type_hints

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, GetPydanticSchema, WrapValidator, with_config
from typing_extensions import TypedDict

from tightrope import Bandit
from tightrope.bandit import decisions, ids, status
from tightrope.files.specs import ConstraintSpec

MAX_BODY = 4 * 2**20
MAX_BATCH = 1_000
MAX_FEATURES = 4_096
MAX_ACTIONS = 1_000
MAX_NAME = ids.LONGEST_ID
MAX_TEXT = 100_000
COLUMNS = {"ids": "id", "actions": "action", "probabilities": "probability", "is_fallback": "is_fallback"}  # of a batch


def _or_else(message: str) -> GetPydanticSchema:
    """Give a union one error in place of one for each member."""
    return GetPydanticSchema(
        lambda kind, handler: {**handler(kind), "custom_error_type": "wrong_kind", "custom_error_message": message}
    )


def _count_features(context: Any) -> Any:
    values = context.values() if isinstance(context, dict) else [context]
    count = sum([len(value) or 1 if type(value) is list else 1 for value in values])
    if count > MAX_FEATURES:
        raise ValueError(f"{count:,} features are more than the limit of {MAX_FEATURES:,}")
    return context


def _checked_only(value: Any, check: Callable[[Any], Any]) -> Any:
    """Keep the JSON, which is what the log holds."""
    check(value)
    return value


Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
Whole = Annotated[int, Field(gt=-(2**63), lt=2**63)]
Label = Annotated[Name | Whole, _or_else(f"should be text of 1 to {MAX_NAME} characters, or a 64-bit whole number")]
Key = Name | bool | Whole | float
Numbers = list[float | None]
Value = Annotated[
    Annotated[str, Field(max_length=MAX_TEXT)] | bool | Whole | float | Numbers,
    _or_else(
        f"should be a finite number, text of at most {MAX_TEXT:,} characters, a boolean, null or a list of numbers"
    ),
]
Context = Annotated[dict[Name, Value | None] | Numbers, AfterValidator(_count_features)]
Among = Annotated[list[Label], Field(max_length=MAX_ACTIONS)]
ActionFeatures = Annotated[list[Context], Field(max_length=MAX_ACTIONS)]
Outcome = Annotated[float, BeforeValidator(lambda value: float(value) if type(value) is bool else value)]
Known = dict[Name, list[float] | dict[Name, float]]
MaxCost = dict[Name, float | list[float] | dict[Name, float]]
Batch = Field(max_length=MAX_BATCH)


@with_config(ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True))
class Body(TypedDict):
    pass


class Decide(Body, total=False):
    context: Context | None
    """What is known now: an object of numbers, text, booleans, lists of numbers and nulls; or one list of numbers."""
    among: Among | None
    """The only actions that are available now."""
    action_features: ActionFeatures | None
    """For each available action, its features: a list of numbers, or an object like a context."""
    known: Known | None
    """For an outcome that is known beforehand, its value for each available action."""
    max_cost: MaxCost | None
    """For a cost, the most that this request can incur: one number, or one for each available action."""
    id: Label | None
    """Your own id. Repeating it gives the first decision again and charges nothing."""
    explain: bool
    """Add each action's predictions, charges and probability to the reply."""


class DecideMany(Body):
    contexts: Annotated[list[Context | None], Batch]
    """A context for each decision. All of the decisions stand, or none does."""
    among: NotRequired[Among | list[Among | None] | None]
    """The available actions: one list for all, or a list for each decision."""
    action_features: NotRequired[list[ActionFeatures] | None]
    """For each decision, the features of each available action."""
    known: NotRequired[dict[Name, list[list[float]]] | list[Known | None] | None]
    """For an outcome that is known beforehand: for each decision, its value for each available action."""
    max_cost: NotRequired[
        dict[Name, float | list[float] | dict[Name, float] | list[list[float]]] | list[MaxCost | None] | None
    ]
    """As for one decision, or with a list for each decision; or a list with an object for each decision."""
    ids: NotRequired[list[Label] | None]
    """Your own id for each decision."""


class Learn(Body):
    id: Label
    """The decision."""
    outcomes: Annotated[dict[Name, Outcome], Field(min_length=1)]
    """Some or all of its outcomes, by name."""


class LearnMany(Body):
    ids: Annotated[list[Label], Batch]
    """The decisions."""
    outcomes: Annotated[dict[Name, list[Outcome]], Field(min_length=1)]
    """For each outcome, a value for each decision."""


class Predict(Body):
    contexts: Annotated[list[Context | None], Batch]
    """The contexts to predict for."""
    among: NotRequired[Among | list[Among | None] | None]
    """The actions to predict for: one list for all, or a list for each context."""
    action_features: NotRequired[list[ActionFeatures] | None]
    """For each context, the features of each action."""


class Adjust(Body):
    name: Name
    """The budget, as status names it."""
    amount: float
    """What to add to its spending. A refund is negative."""
    key: NotRequired[Key | None]
    """Whose budget, if there is one for each key."""


class AddConstraint(Body):
    constraint: Annotated[ConstraintSpec, WrapValidator(_checked_only)]
    """As a table of a spec's constraints, with its kind. Times are ISO text."""


class RemoveConstraint(Body):
    name: Name
    """The constraint, as status names it."""


class Cancel(Body):
    id: Label
    """A decision that was never carried out."""


class AddAction(Body):
    name: Label
    """The new action."""
    max_cost: NotRequired[float | dict[Name, float] | None]
    """Its greatest cost, or one for each budget by name."""


class RemoveAction(Body):
    name: Label
    """The action to take off the list."""


class SetLimit(Body):
    name: Name
    """The constraint, as status names it."""
    limits: dict[Name, Key | list[float] | dict[Name, float] | None]
    """New values of total, default, max_cost, horizon, until, at_most, at_least or tolerance; and key, for one key."""


class WarmStart(Body):
    log: Annotated[list[Annotated[dict[Name, Value | None], AfterValidator(_count_features)]], Batch]
    """Past decisions, each with its action, outcomes and features. They spend no budget."""


def _schema(name: str, keys: dict[str, Any]) -> Any:
    return TypedDict(name, keys)  # type: ignore[operator]


def _fields(kind: type) -> dict[str, Any]:
    return {name: hint for name, hint in get_type_hints(kind).items() if name != "context" and name[0] != "_"}


# The replies have the fields of the bandit's own dataclasses, with JSON's types for an action.
_Action = int | str
_DECISION = _fields(decisions.Decision) | {"action": _Action, "explanation": NotRequired[dict[str, dict[str, Any]]]}
_PAST: dict[str, Any] = {"time": str, "context": Any, "outcomes": dict[str, float], "cancelled": bool, "failed": bool}
_ABOUT = {"menu": list[_Action] | None, "objective": str, "maximizes": bool}
Decision = _schema("Decision", _DECISION)
_COLUMNS = {column: GenericAlias(list, _DECISION[key]) for column, key in COLUMNS.items()}
Decisions = _schema("Decisions", _COLUMNS | {"prices": dict[str, list[float | None]]})
Record = _schema("Record", _DECISION | _PAST | {"prices": NotRequired[dict[str, float]]})  # state version 1 had none
Status = _schema("Status", _fields(status.Status) | {"actions": dict[str, int]} | _ABOUT)
Predictions = dict[str, list[list[float | None]]]


def status_of(bandit: Bandit, key: str | None = None) -> dict[str, Any]:
    named = {str(action): action for action in bandit.actions or ()}  # a query's values are text
    about = {"menu": bandit.actions, "objective": bandit.objective, "maximizes": bandit.maximizes}
    return asdict(bandit.status(key=None if key is None else named.get(key, key))) | about


class Done(TypedDict):
    pass


class Error(TypedDict):
    error: str
    message: str


_PLAINER = {"extra_forbidden": "is not a known key", "dict_type": "Input should be an object"}


def describe(problems: Sequence[Mapping[str, Any]]) -> str:
    """One line on what is wrong with a request, and where."""

    def place(problem: Mapping[str, Any]) -> list[str]:
        # Pydantic also lists which member of a union it tried, as in "dict[str,float]".
        return [str(part)[:MAX_NAME] for part in problem["loc"][1:] if not str(part).endswith("]") and part != "float"]

    problem = max(problems, key=lambda problem: len(place(problem)))
    words = _PLAINER.get(problem["type"], problem["msg"])
    return f"{'.'.join(place(problem)) or 'the body'}: {words.removeprefix('Value error, ')}"
