"""Registers an attention function, and a mask function, with transformers."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

from attnlab.errors import ModelError
from attnlab.huggingface.masks import make_mask, stretches_of
from attnlab.huggingface.methods import Attend, BlockSparse, Method, Sparq, attend_with, library
from attnlab.huggingface.request import Request
from attnlab.oracles.validation import check_tensor

# transformers hands attention whatever the model was called with. These ask nothing of it, or
# are already in the mask. Anything else that is switched on is refused.
_HARMLESS = {
    *("position_ids", "position_embeddings", "cache_position", "use_cache", "sliding_window"),
    *("output_hidden_states", "output_router_logits", "return_dict", "num_items_in_batch"),
    *("logits_to_keep", "labels", "shift_labels", "encoder_hidden_states", "deterministic"),
}
_LACKED = {
    "softcap": "soft-capping of the scores",
    "s_aux": "learned attention sinks",
    "sinks": "learned attention sinks",
    "position_bias": "a learned position bias",
    "head_mask": "a mask on whole heads",
    "output_attentions": "the attention weights as an output",
}
_EAGER = "Load the model with attn_implementation='eager'"


def _refuse_what_we_lack(name: str, asked: Mapping[str, Any], ignored: Collection[str]) -> None:
    for key, value in asked.items():
        if value is None or value is False or key in _HARMLESS or key in ignored:
            continue
        if key in _LACKED:
            raise ModelError(
                f"The model asks for {key}, {_LACKED[key]}, which {name} lacks. {_EAGER}."
            )
        raise ModelError(
            f"The model gives its attention {key}, which {name} does not know. {_EAGER}; or, if it "
            f"does not change the result, register with ignore=[{key!r}]."
        )


@dataclass(frozen=True)
class Hook:
    name: str
    prefill: Attend
    decode: Attend
    scoring: Attend  # gives many queries at once what each would have got as a new token
    ignored: frozenset[str]

    def __call__(
        self,
        module: torch.nn.Module,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attention_mask: torch.Tensor | None,
        dropout: float = 0.0,
        scaling: float | None = None,
        is_causal: bool | None = None,
        **asked: Any,
    ) -> tuple[torch.Tensor, None]:
        if dropout:
            raise ModelError(
                f"The model asks for attention dropout ({dropout}), which {self.name} lacks. Call "
                "model.eval(), or, to train, set it to 0 in the model's config, where it is "
                "usually attention_dropout or attn_pdrop."
            )
        _refuse_what_we_lack(self.name, asked, self.ignored)
        for name, tensor in (("q", query), ("k", key), ("v", value)):
            check_tensor(name, tensor)
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        scale = query.shape[3] ** -0.5 if scaling is None else float(scaling)
        # InPlaceCache leaves them there. They hold only if the model has not changed V since.
        is_cached = getattr(key, "attnlab_values", None) is value
        extras = getattr(key, "attnlab_extras", None) if is_cached else None
        request = Request(query, key, value, bool(is_causal), scale, extras)
        out = self._attend(request, attention_mask)
        return out.to(query.dtype).transpose(1, 2).contiguous(), None

    def _attend(self, request: Request, mask: torch.Tensor | None) -> torch.Tensor:
        q, k = request.q, request.k
        attend = self.decode if q.shape[2] == 1 else self.prefill
        if mask is None:
            # No mask means torch's top-left form: any further keys are a static cache's blanks.
            return attend(
                request.keys(0, min(q.shape[2], k.shape[2])) if request.causal else request
            )
        stretches = stretches_of(mask, q, k)
        # In decoding, one call with a mask costs less than a call for each sequence.
        if attend is library and (not stretches or (q.shape[2] == 1 and not q.is_cuda)):
            return library(replace(request, is_causal=False), mask)
        if not stretches:
            raise ModelError(
                f"{self.name} takes no mask, and the model's is more than a causal one with "
                "padding on the left. Set tokenizer.padding_side = 'left'. For a sliding window, "
                "packed sequences or a mask of your own, leave these calls to the library."
            )
        request = replace(request, is_causal=stretches.is_causal)
        parts = [attend(request.sequences(rows).keys(*keys)) for rows, *keys in stretches.runs]
        return torch.cat(parts)


def register(
    name: str = "attnlab",
    attention: Method | None = None,
    *,
    decode: Method | None = None,
    ignore: Collection[str] = (),
) -> str:
    """Makes transformers accept attn_implementation=name, and returns the name.

    `attention` serves every call, and is the library's if left out. `decode`, if given, takes over
    the calls with one query. Each is a %%kernel function, Sparq, BlockSparse, or a Python function
    of (q, k, v, *, causal, scale) on HND tensors, where causal is False or "bottom_right".
    Registering a name again replaces it.
    """
    if not isinstance(name, str):
        raise TypeError('The name comes first, as in register("mine", my_kernel)')
    if not re.fullmatch(r"[\w-]+", name) or re.search("flash|sdpa|flex|paged|eager", name):
        raise ValueError(
            f"transformers would take {name!r} for one of its own. Choose a name of letters and "
            "digits, without flash, sdpa, flex, paged or eager in it"
        )
    prefill = attend_with(attention)
    ignored = frozenset([ignore] if isinstance(ignore, str) else ignore)
    step = prefill if decode is None else attend_with(decode)
    # In one pass, a block's queries would see each other's blocks, and `decode` would go unused.
    is_alike = isinstance(decode, Sparq) or (
        decode is None and not isinstance(attention, BlockSparse)
    )
    scoring = step if is_alike else lambda request: request.by_single_queries(step)
    return _install(name, Hook(name, prefill, step, scoring, ignored))


def _install(name: str, hook: Hook) -> str:
    AttentionInterface.register(name, hook)
    AttentionMaskInterface.register(name, make_mask)
    return name


def check_registered(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f'attention must be a name, as register("mine", ...) returns, not {name!r}')
    if name not in (known := ["eager", *AttentionInterface()]):
        ours = [other for other in known[1:] if isinstance(AttentionInterface()[other], Hook)]
        raise ValueError(
            f"No attention is called {name!r}. Register it, or use one of {['sdpa', *ours]}"
        )


def as_if_decoding(name: str) -> str:
    """The name of an attention that scores many tokens in one pass as `name` would one by one."""
    check_registered(name)
    hook = AttentionInterface().get(name)
    if isinstance(hook, Hook) and hook.scoring is not hook.prefill:
        return _install("attnlab-scoring", replace(hook, prefill=hook.scoring))
    return name
