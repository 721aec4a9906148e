"""From the deployments that LiteLLM could use for a request to the ones that the bandit chooses."""

import asyncio
import time
from functools import lru_cache
from typing import Any

import litellm

from tightrope._utils.errors import BudgetExhausted
from tightrope.litellm.attempts import Attempt
from tightrope.litellm.deployments import Deployment, Unusable
from tightrope.litellm.requests import Request
from tightrope.litellm.route import STATUS_LIFETIME, Route, logger
from tightrope.litellm.shortfall import Shortfall
from tightrope.service.client import ServiceUnavailable

Entry = dict[str, Any]  # a deployment as LiteLLM lists it
Offer = list[tuple[Entry, Deployment, float]]  # with the most that the request can cost there


class Chooser:
    def __init__(self, route: Route) -> None:
        self.route = route
        self._known: dict[tuple[str, tuple[Any, ...]], Deployment] = {}
        self._known_until = 0.0

    async def choose(self, request: Request, entries: list[Entry], router: Any) -> tuple[Attempt, list[Entry]]:
        """The attempt, and the deployments of its action, among which LiteLLM balances as usual."""
        context = request.context(self.route.options.tenant)
        try:
            actions = await self.route.actions()
            offer = await self._offer(request, entries, router, actions)
            try:
                decision = await self._decide(request, context, offer)
            except ValueError:
                if await self.route.actions(fresh=True) == actions:
                    raise
                return await self.choose(request, entries, router)
            action = decision.action
        except ServiceUnavailable as outage:
            if (action := self.route.options.when_unreachable) is None:
                raise
            try:
                decision, offer = None, await self._offer(request, entries, router, [action], quiet=True)
            except Unusable:
                raise ServiceUnavailable(f"{outage}; nor is {action!r}, which is to be used instead") from None
        chosen = [entry for entry, deployment, _ in offer if deployment.action == action]
        return Attempt(self.route, decision, context | {"action": action}, _bounds(offer)[action]), chosen

    async def _decide(self, request: Request, context: dict[str, Any], offer: Offer) -> Any:
        """A retry goes to another action, if one is affordable."""
        failed = request.failed_deployments()
        untried = [each for each in offer if each[1].id not in failed]
        if 0 < len(untried) < len(offer):
            try:
                return await self.route.decide(context, _bounds(untried))
            except BudgetExhausted:
                pass
        try:
            return await self.route.decide(context, _bounds(offer))
        except BudgetExhausted:
            budgets = await self.route.budgets_for(context["tenant"])
            raise Shortfall(budgets, min(_bounds(offer).values()), time.time()) from None

    async def _offer(
        self, request: Request, entries: list[Entry], router: Any, actions: list[Any], quiet: bool = False
    ) -> Offer:
        offer, problems = [], []
        for entry in entries:
            try:
                deployment = self._describe(entry, router, actions)
                offer.append((entry, deployment, deployment.max_cost(request)))
            except Unusable as problem:
                problems.append(str(problem))
        if not offer:
            raise Unusable("; ".join(problems))
        for message in () if quiet else problems:
            _warn_once(message)
        tokens = request.most_input_tokens
        if any(tokens > deployment.window for _, deployment, _ in offer):  # counting is slow, and seldom needed
            tokens = await asyncio.to_thread(litellm.token_counter, text=request.text)
        # If nothing seems to fit, the provider has the last word, and LiteLLM's own fallbacks can act on it.
        return [each for each in offer if each[1].fits(request, tokens)] or offer

    def _describe(self, entry: Entry, router: Any, actions: list[Any]) -> Deployment:
        """Prices can be edited while the proxy runs, so what is worked out is kept only for a while."""
        if time.monotonic() > self._known_until:
            self._known, self._known_until = {}, time.monotonic() + STATUS_LIFETIME
        if (key := (entry["model_info"]["id"], tuple(actions))) not in self._known:
            self._known[key] = Deployment(entry, router, actions)
        return self._known[key]


def _bounds(offer: Offer) -> dict[Any, float]:
    bounds: dict[Any, float] = {}
    for _, deployment, cost in offer:
        bounds[deployment.action] = max(cost, bounds.get(deployment.action, 0.0))
    return bounds


@lru_cache(maxsize=1_000)
def _warn_once(problem: str) -> None:
    logger.warning("tightrope leaves a deployment out: %s", problem)
