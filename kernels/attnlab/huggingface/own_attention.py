"""Refuses the models that compute attention themselves, though transformers accepts our names."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from transformers import PreTrainedModel

from attnlab.errors import ModelError


def _refuse(model_type: str, *_: object, **__: object) -> NoReturn:
    raise ModelError(
        f"A {model_type} model computes its own attention, without transformers' attention "
        "interface, so no kernel can be put into it. Choose another model."
    )


def refuse_own_attention(config: Any) -> None:
    """For one that asks for a mask, and would never call us."""
    model = sys.modules.get(type(config).__module__.replace(".configuration_", ".modeling_"))
    is_stock = type(config).__module__.startswith("transformers.models.")
    if model and is_stock and not hasattr(model, "ALL_ATTENTION_FUNCTIONS"):
        _refuse(config.model_type)


@functools.cache
def refuse_own_classes(is_ours: Callable[[object], bool]) -> None:
    """For one that looks the name up in a table of its own classes, and would raise KeyError.

    Such a model fails while it is built, and transformers has no hook before that, so this wraps
    the method with which it checks the name.
    """
    check = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(check)
    def checking(model: Any, *arguments: Any, **options: Any) -> Any:
        name = check(model, *arguments, **options)
        module = sys.modules.get(type(model).__module__) if is_ours(name) else None
        for key, classes in vars(module).items() if module else ():
            if key.endswith("ATTENTION_CLASSES"):
                classes.setdefault(name, functools.partial(_refuse, model.config.model_type))
        return name

    PreTrainedModel.get_correct_attn_implementation = checking  # type: ignore[assignment]
