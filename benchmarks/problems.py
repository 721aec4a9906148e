"""Budgeted decision problems in which every action's outcome is known, so that any learner can be scored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import PowerTransformer, scale


@dataclass(frozen=True)
class Problem:
    features: pl.DataFrame  # raw: labels, unscaled numbers, arrays and perhaps a `prompt`
    reward: np.ndarray  # (rounds, actions), as a learner sees it
    cost: np.ndarray
    rates: tuple[float, ...]  # the budgets to try, for each round
    expected: np.ndarray | None = None  # a simulated reward without its noise
    embedding: np.ndarray | None = None  # of the prompt, for the learners that cannot read it
    scored: float = 1.0  # the share of rewards that are ever reported
    time: np.ndarray | None = None  # rows come in this order, and ties are shuffled
    eras: int = 1  # the world changes between this many equal runs of rows, and the reference is told when

    @property
    def worth(self) -> np.ndarray:
        """What a choice scores. Luck would swamp the differences between learners on rare clicks."""
        return self.reward if self.expected is None else self.expected

    def shuffled(self, seed: int, rounds: int | None = None) -> "Problem":
        rows = np.random.default_rng(seed).permutation(len(self.reward))[:rounds]
        outcomes = {"reward": self.reward[rows], "cost": self.cost[rows], "expected": self.worth[rows]}
        return replace(self, features=self.features[rows], **outcomes)

    def embedded(self) -> pl.DataFrame:
        """The features, with the embedding in the prompt's place."""
        return self.features if self.embedding is None else self.features.with_columns(prompt=self.embedding)

    def run(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The order of the rows, and whether each round's reward is reported."""
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(self.reward))
        if self.time is not None:
            order = order[np.argsort(self.time[order], kind="stable")]
        return order, rng.random(len(order)) < self.scored


def prepared(features: pl.DataFrame, landmarks: int = 0) -> np.ndarray:
    """Features as an expert would prepare them: labels one-hot, numbers unskewed and standardised, arrays cut to
    25 principal components, and optionally kernel features."""
    blocks = [
        scale(PCA(25, random_state=0).fit_transform(array.to_numpy()))
        for array in features.select(pl.selectors.array())
    ]
    for column in features.select(pl.selectors.numeric()).cast(float):
        values = column.to_numpy()[:, None]
        skewed = column.n_unique() > 20 and abs(column.skew()) > 1
        blocks.append(PowerTransformer().fit_transform(values / values.std()) if skewed else scale(values))
    numbers = np.hstack(blocks)
    blocks = [numbers / np.sqrt(numbers.shape[1])]
    if landmarks:
        blocks.append(Nystroem(gamma=0.5, n_components=landmarks, random_state=0).fit_transform(blocks[0]))
    return np.hstack(blocks + [labels.to_dummies().to_numpy() for labels in features.select(pl.selectors.string())])


def simulated(features, expected, reward, fees, rates, rng) -> Problem:
    """Costs scatter around each action's fee, and rise with the first feature where that is a size."""
    features = pl.DataFrame(features)
    size = (features["size"] / features["size"].mean()).to_numpy()[:, None] if "size" in features else 1
    return Problem(features, reward, size * fees * rng.lognormal(0, 0.2, reward.shape), rates, expected)


def linear() -> Problem:
    """Revenue in dollars, linear in 12 features whose scales span six powers of ten. Costs in cents."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(4000, 12))
    expected = np.linspace(200, 320, 5) + x @ rng.normal(0, 15, (12, 5))
    reward = expected + rng.normal(0, 60, expected.shape)
    return simulated((x + 3) * np.logspace(-2, 4, 12), expected, reward, np.array([1, 5, 10, 20, 40]), (5, 15), rng)


def nonlinear() -> Problem:
    """Waves, a bump and a product of three features, beside three that mean nothing. Costs in seconds."""
    rng = np.random.default_rng(2)
    x = rng.normal(size=(4000, 6))
    a, b, c = x.T[:3]
    shapes = np.c_[0 * a, np.sin(1.5 * a), 2 * np.exp(-(b**2 + c**2) / 2) - 1, np.tanh(a * b)]
    expected = np.array([0.4, 0.45, 0.55, 0.6]) + 0.3 * shapes
    reward = expected + rng.normal(0, 0.2, expected.shape)
    return simulated(x, expected, reward, np.array([0.1, 1, 2, 4]), (0.5, 1.5), rng)


def embeddings() -> Problem:
    """Three models answer prompts, seen as unit vectors of 384 numbers that cluster in 30 topics."""
    rng = np.random.default_rng(3)
    meaning = rng.normal(size=(30, 20))[rng.integers(30, size=4000)] + rng.normal(0, 0.6, (4000, 20))
    vectors = meaning @ rng.normal(size=(20, 384)) + rng.normal(0, 5, (4000, 384))
    features = {"size": rng.lognormal(5, 0.7, 4000), "vector": vectors / np.linalg.norm(vectors, axis=1)[:, None]}
    expected = expit(np.array([0, 0.8, 1.6]) + meaning @ rng.normal(0, 0.25, (20, 3)))
    return simulated(features, expected, rng.binomial(1, expected), np.array([1e-4, 1e-3, 5e-3]), (8e-4,), rng)


def sparse() -> Problem:
    """Eight labels of up to 300 values, most of them rare. Three of the labels matter."""
    rng = np.random.default_rng(4)
    levels = (5, 40, 300, 10, 20, 100, 200, 300)
    labels = [(rng.zipf(1.4, 5000) - 1) % count for count in levels]
    effects = sum(rng.normal(0, 0.7, (count, 4))[label] for count, label in zip(levels[:3], labels, strict=False))
    features = {f"label{place}": label.astype(str) for place, label in enumerate(labels)}
    expected = expit(np.linspace(-1.5, 0, 4) + effects)
    features["hour"] = rng.integers(24, size=5000)
    return simulated(features, expected, rng.binomial(1, expected), np.array([0, 1e3, 3e3, 8e3]), (1500,), rng)


def clicks() -> Problem:
    """Show nothing, or one of three adverts that are clicked about once in 70 times."""
    rng = np.random.default_rng(5)
    x, site = rng.normal(size=(20_000, 4)), rng.integers(6, size=20_000)
    odds = np.array([-5.2, -4.9, -4.5]) + x @ rng.normal(0, 0.45, (4, 3)) + rng.normal(0, 0.5, (6, 3))[site]
    expected = np.c_[np.zeros(len(x)), expit(odds)]
    features = pl.DataFrame(x).with_columns(site=site.astype(str))
    return simulated(features, expected, rng.binomial(1, expected), np.array([0, 2e-3, 3e-3, 5e-3]), (1e-3,), rng)


def sales() -> Problem:
    """Make no offer, or one of four. About one in 25 is taken, and the sums that buyers spend vary widely."""
    rng = np.random.default_rng(7)
    x = rng.normal(size=(15_000, 3))
    chance = np.c_[np.zeros(len(x)), expit(np.array([-3.8, -3.5, -3.2, -2.9]) + x @ rng.normal(0, 0.4, (3, 4)))]
    reward = rng.binomial(1, chance) * rng.gamma(2, 30, chance.shape)
    return simulated(x, 60 * chance, reward, np.array([0, 1, 1.2, 1.5, 2]), (0.6,), rng)


def referral(features: pl.DataFrame, labels, rates: tuple[float, ...]) -> Problem:
    """Pass for nothing, or pay a constructed fee to one specialist for each class. The right one earns 1."""
    classes, label = np.unique(labels, return_inverse=True)
    fees = np.r_[0, np.random.default_rng(6).permutation(np.linspace(1, 4, len(classes)))]
    return Problem(features, np.eye(len(fees))[label + 1], np.tile(fees, (len(label), 1)), rates)


def bundled(load: Callable, rates: tuple[float, ...]) -> Problem:
    x, labels = load(return_X_y=True)
    return referral(pl.DataFrame(x), labels, rates)


def classification(path: Path, rates: tuple[float, ...]) -> Problem:
    table = pl.read_parquet(path)
    return referral(table.drop("label"), table["label"], rates).shuffled(0, 4000)


def routing(path: Path, reward: str, rates: tuple[float, ...]) -> Problem:
    """Choose a language model for each prompt."""
    table = pl.read_csv(path)
    outcomes = (table.select(f"^{name}:.*$").to_numpy().astype(float) for name in (reward, "usd"))
    return Problem(table.drop("^.*:.*$"), *outcomes, rates).shuffled(0, 6000)


def prompts(path: Path, rates: tuple[float, ...], rounds=None, scored=1.0, in_seasons=False) -> Problem:
    """Route on the prompt itself, which is cut at 600 characters, and its full length. No label gives its topic.

    In seasons, each topic has its own, so most of them first arrive long after the start.
    """
    rng, table = np.random.default_rng(8), pl.read_parquet(path)
    table = table[rng.permutation(len(table))[:rounds]]
    _, topic = np.unique(table["source"].to_numpy(), return_inverse=True)
    return Problem(
        table.select("prompt", "prompt_chars"),
        *(table.select(f"^{name}:.*$").to_numpy().astype(float) for name in ("quality", "usd")),
        rates,
        embedding=np.array(table["embedding"].to_list()),
        scored=scored,
        time=np.round(rng.permutation(topic.max() + 1)[topic] + rng.normal(0, 1.5, len(topic))) if in_seasons else None,
    )


def swapped(problem: Problem) -> Problem:
    """Halfway, the best model within the budget trades its answers with the worst, as after two updates."""
    reward, late = problem.reward.copy(), np.arange(len(problem.reward)) >= len(problem.reward) // 2
    pair = [np.argmax(reward.mean(0) * (problem.cost.mean(0) <= problem.rates[0])), reward.mean(0).argmin()]
    reward[np.ix_(late, pair)] = reward[np.ix_(late, pair[::-1])]
    return replace(problem, reward=reward, time=late, eras=2)


def auctions(path: Path, in_order: bool = False) -> Problem:
    """Choose a bid in a second-price auction. A win earns the predicted click rate and pays the market price."""
    table = pl.read_parquet(path).gather_every(10 if in_order else 1)
    won = table.select("price").to_numpy() < np.array([0, 8, 16, 32, 64, 128, 301])
    outcomes = (won * table.select(name).to_numpy().astype(float) for name in ("pctr", "price"))
    if in_order:
        return Problem(table.select("pctr"), *outcomes, (5,), time=np.arange(len(table)), eras=5)
    return Problem(table.select("pctr"), *outcomes, (3, 15)).shuffled(0, 6000)


def census(path: Path) -> Problem:
    """Constructed outreach: a high earner gives $40 after a letter, and that plus their age after a call."""
    table = pl.read_parquet(path)
    gives = table["salary"].str.starts_with(">").to_numpy()
    reward = np.c_[0 * gives, 40 * gives, (table["age"].to_numpy() + 40.0) * gives]
    return Problem(table.drop("salary"), reward, np.tile([0.0, 2, 9], (len(table), 1)), (1.2,)).shuffled(0, 5000)


def ranking(path: Path) -> Problem:
    """Skip a search result, or pay 1 to show it and earn its judged relevance."""
    x, relevance, _ = datasets.load_svmlight_file(path, query_id=True)
    show = np.tile([0.0, 1.0], (len(relevance), 1))
    return Problem(pl.DataFrame(x.toarray()), show * relevance[:, None], show, (0.2,)).shuffled(0, 4000)


def catalogue(data: Path | None) -> dict[str, Callable[[], Problem]]:
    problems = {make.__name__: make for make in (linear, nonlinear, embeddings, sparse, clicks, sales)} | {
        "digits": partial(bundled, datasets.load_digits, (0.8, 2)),
        "cancer": partial(bundled, datasets.load_breast_cancer, (1,)),
    }
    if data is None:
        return problems
    three, eleven = (partial(prompts, data / f"{count}_models.parquet") for count in ("three", "eleven"))
    return problems | {
        "llm": partial(routing, data / "llm_routing.csv", "quality", (2e-4, 5e-4, 2e-3)),
        "mmlu": partial(routing, data / "mmlu_routing.csv", "correct", (2.5e-4, 6e-4)),
        "auctions": partial(auctions, data / "auctions.parquet"),
        "pendigits": partial(classification, data / "pendigits.parquet", (1.5,)),
        "covertype": partial(classification, data / "covertype.parquet", (1,)),
        "census": partial(census, data / "adult.parquet"),
        "mslr": partial(ranking, data / "mslr.txt.gz"),
        "mq2008": partial(ranking, data / "mq2008.txt.gz"),
        "auctions-in-order": partial(auctions, data / "auctions.parquet", in_order=True),
        "text-3": lambda: three((1e-4, 3e-4)),
        "text-11": lambda: eleven((1.5e-4, 4e-4), 4000),
        "text-3-few-scores": lambda: three((2e-4,), scored=0.1),
        "text-11-few-scores": lambda: eleven((2.5e-4,), 8000, scored=0.05),
        "text-11-seasons": lambda: eleven((2.5e-4,), 4000, in_seasons=True),
        "text-11-swap": lambda: swapped(eleven((2.5e-4,), 4000)),
    }
