"""Which of several models a criterion picks by its surrogate losses, and whether that is the most accurate."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from criteria._arguments import Criteria, Losses, as_matrix, named_criteria, named_losses, refuse


@dataclass(frozen=True, kw_only=True)
class Pick:
    """The candidate that one criterion picks.

    Attributes:
        criterion: The criterion's label.
        model: The candidate with the least value. If several tie, the least accurate of them, as the worst case.
        value: The criterion on that candidate's surrogate losses.
        error: That candidate's error rate.
        least_error: The error rate of the most accurate candidate.
        most_accurate: Whether `error` equals `least_error`.
        tied: The other candidates with the same value.
    """

    criterion: str
    model: str
    value: float
    error: float
    least_error: float
    most_accurate: bool
    tied: tuple[str, ...]


@torch.no_grad()
def compare_candidates(surrogate: Losses, zero_one: Losses, criteria: Criteria) -> list[Pick]:
    """For each criterion, the candidate that it picks and whether that one is the most accurate.

    Args:
        surrogate: The losses that are minimised: a mapping from names to vectors, or a row for each candidate.
        zero_one: The same candidates' zero-one losses on the same examples, in the same form.
        criteria: A criterion, a list of them, or a mapping from labels.

    Source: Holland, *Criterion Collapse and Loss Distribution Control*, section 3.1.
    """
    named, mistakes = named_losses(surrogate), named_losses(zero_one)
    if named.keys() != mistakes.keys():
        raise ValueError(f"the surrogate losses are of {list(named)}, but the zero-one losses are of {list(mistakes)}")
    for name, vector in mistakes.items():
        refuse(name, vector, (vector != 0) & (vector != 1), "but a zero-one loss is 0 or 1")
        if len(vector) != len(named[name]):
            raise ValueError(f"{name!r} has {len(named[name])} surrogate losses but {len(vector)} zero-one losses")
    matrix = as_matrix(named)
    errors = {name: vector.mean().item() for name, vector in mistakes.items()}
    least_error = min(errors.values())

    picks = []
    for label, criterion in named_criteria(criteria).items():
        values = torch.stack([criterion.value(row) for row in matrix])
        if values.isnan().any():
            raise ValueError(f"{label} is nan for {list(named)[int(values.isnan().nonzero()[0])]!r}")
        least = torch.isclose(values, values.min(), rtol=1e-12, atol=0).tolist()
        winners = [name for name, wins in zip(named, least, strict=True) if wins]
        model = max(winners, key=errors.__getitem__)
        picks.append(
            Pick(
                criterion=label,
                model=model,
                value=values.min().item(),
                error=errors[model],
                least_error=least_error,
                most_accurate=errors[model] == least_error,
                tied=tuple(name for name in winners if name != model),
            )
        )
    return picks
