"""Registers an attention function, and a mask function, with transformers."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

from attnlab.errors import ModelError
from attnlab.huggingface.masks import examined, make_mask
from attnlab.huggingface.methods import (
    Attend,
    BlockSparse,
    Method,
    Sparq,
    attend_with,
    library,
    library_packed,
)
from attnlab.huggingface.own_attention import refuse_own_classes
from attnlab.huggingface.patterns import Packed, Pattern, Stretches, torchs_causal
from attnlab.huggingface.request import Request
from attnlab.oracles.validation import check_tensor

# transformers hands attention whatever the model was called with. These ask nothing of it, or
# are already in the mask. Anything else that is switched on is refused.
_HARMLESS = {
    *("position_ids", "position_embeddings", "cache_position", "use_cache", "sliding_window"),
    *("output_hidden_states", "output_router_logits", "return_dict", "num_items_in_batch"),
    *("logits_to_keep", "labels", "shift_labels", "encoder_hidden_states", "deterministic"),
    *("max_length_q", "max_length_k", "seq_idx"),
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
        cu_seq_lens_q: torch.Tensor | None = None,
        cu_seq_lens_k: torch.Tensor | None = None,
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
        scale = query.shape[3] ** -0.5 if scaling is None else float(scaling)
        # InPlaceCache leaves them there. They hold only if the model has not changed V since.
        is_cached = getattr(key, "attnlab_values", None) is value
        extras = getattr(key, "attnlab_extras", None) if is_cached else None
        request = Request(query, key, value, False, scale, extras)
        attend = self.decode if query.shape[2] == 1 else self.prefill
        pattern, mask = examined(attention_mask, query, key, reads_floats=attend is not library)
        # The caller's own word counts. module.is_causal does not, as some models have it wrong.
        if attention_mask is None and is_causal:
            pattern = torchs_causal(len(query), query.shape[2], key.shape[2])
        if cu_seq_lens_q is not None:
            pattern, mask = _as_packed(pattern, cu_seq_lens_q, cu_seq_lens_k), None
        out = self._attend(attend, request, pattern, mask)
        return out.to(query.dtype).transpose(1, 2).contiguous(), None

    def _attend(
        self, attend: Attend, request: Request, pattern: Pattern | None, mask: torch.Tensor | None
    ) -> torch.Tensor:
        q = request.q
        is_plain = isinstance(pattern, Stretches) and pattern.window is None
        if attend is not library and not is_plain:
            raise ModelError(
                f"{self.name} takes no mask, and the model's is more than a causal one with "
                "padding on the left. Set tokenizer.padding_side = 'left'. For a sliding window, "
                "packed sequences or a mask of your own, leave these calls to the library."
            )
        if pattern is None:
            return library(request, mask)
        # In decoding, one call with a mask costs less than a call for each sequence.
        is_ragged = isinstance(pattern, Stretches) and len(pattern.runs) > 1
        if attend is library and is_ragged and q.shape[2] == 1 and not q.is_cuda:
            return library(request, mask)
        request = replace(request, is_causal=pattern.is_causal, window=pattern.window)
        if isinstance(pattern, Packed):
            return library_packed(request, pattern.cu_seqlens)
        if not is_ragged:
            return attend(request.keys(*pattern.runs[0][1:]))
        return torch.cat(
            [attend(request.sequences(rows).keys(*keys)) for rows, *keys in pattern.runs]
        )


def _as_packed(
    pattern: Pattern | None, ends_q: torch.Tensor, ends_k: torch.Tensor | None
) -> Packed:
    """A collator gives the sequences, and the mask says whether they are causal or in a window."""
    is_padded = isinstance(pattern, Stretches) and (pattern.runs[1:] or pattern.runs[0][1])
    if pattern is None or is_padded or ends_k is None or not torch.equal(ends_q, ends_k):
        raise ModelError(
            "cu_seq_lens_q needs an equal cu_seq_lens_k, and no padding or mask of your own. "
            "Leave attention_mask out of a packed batch."
        )
    return Packed(ends_q, pattern.is_causal, pattern.window)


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
    refuse_own_classes(_is_ours)
    return name


def _is_ours(name: object) -> bool:
    return isinstance(AttentionInterface().get(name), Hook)


def check_registered(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f'attention must be a name, as register("mine", ...) returns, not {name!r}')
    if name not in (known := ["eager", *AttentionInterface()]):
        ours = filter(_is_ours, known)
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
