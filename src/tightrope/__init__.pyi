from .basics.errors import BudgetExhausted as BudgetExhausted
from .basics.errors import UnknownDecision as UnknownDecision
from .loading import load as load
