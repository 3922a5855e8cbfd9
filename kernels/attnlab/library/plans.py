"""Remembers what was worked out for each kind of call.

Checking the arguments and laying out their shapes costs several times a small call's arithmetic,
and a model repeats one kind of call for every layer.
"""

from collections.abc import Callable, Hashable
from typing import Any

import torch

Plan = Callable[..., Any]
_MOST_PLANS = 256

_plans: dict[Hashable, Plan] = {}


def _kind_of(x: torch.Tensor) -> Hashable:
    """Everything about a tensor that is checked, or that a plan depends on."""
    needs_gradient = x.requires_grad and torch.is_grad_enabled()
    return type(x), x.shape, x.stride(), x.dtype, x.is_cpu, x.layout, needs_gradient


def recall(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *settings: object
) -> tuple[Hashable, Plan | None]:
    """The call's kind, and its plan if there is one. The arguments need not have been checked."""
    try:
        if q.is_neg() or k.is_neg() or v.is_neg():  # those are copied, which changes their strides
            return None, None
        # The key has the types too: causal=1 is invalid, but equals causal=True.
        kind = _kind_of(q), _kind_of(k), _kind_of(v), *settings, *map(type, settings)
        return kind, _plans.get(kind)
    except (AttributeError, TypeError, RuntimeError):  # the caller's checks will name the cause
        return None, None


def remember(kind: Hashable, plan: Plan) -> None:
    if not kind:
        return
    if len(_plans) >= _MOST_PLANS:
        _plans.clear()
    _plans[kind] = plan
