"""Tokens a second at a long context, with the cache and the kernels changed one at a time."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers
from transformers import DynamicCache, StaticCache

from attnlab.errors import AttnlabError
from attnlab.host import cpu_description
from attnlab.huggingface import FastLinears, InPlaceCache, Sparq, advance, load, register
from attnlab.huggingface.text import check_length, using
from attnlab.timing import harness

STOCK = "stock transformers"
_WARM_UP = 2
_SAME_LOGITS = 1e-2


class Setup(NamedTuple):
    cache: Any  # empty
    attention: str
    linears: AbstractContextManager = nullcontext()


def usual_setups(model: Any, tokens: int) -> dict[str, Setup]:
    ours, wide, narrow = register(), FastLinears(model, narrow=False), FastLinears(model)
    sparq = register("attnlab-sparq", decode=Sparq(r=16, top_k=128, local=32, reallocate=True))
    return {
        STOCK: Setup(DynamicCache(), "sdpa"),
        "static cache": Setup(StaticCache(model.config, max_cache_len=tokens), "sdpa"),
        "our attention alone": Setup(DynamicCache(), ours),
        "our cache alone": Setup(InPlaceCache(tokens), "sdpa"),
        "our linears alone": Setup(DynamicCache(), "sdpa", narrow),
        "cache + attention": Setup(InPlaceCache(tokens), ours),
        "cache + attention + float32 linears": Setup(InPlaceCache(tokens), ours, wide),
        "cache + attention + linears": Setup(InPlaceCache(tokens), ours, narrow),
        "cache + SparQ + linears": Setup(InPlaceCache(tokens, sparq=True), sparq, narrow),
    }


def time_decoding(
    model: Any,
    context: Any,
    setups: Mapping[str, Setup],
    tokens: torch.Tensor,
    *,
    burst: int = 8,
    check: Callable[[str, torch.Tensor], None] = lambda name, logits: None,
) -> dict[str, list[float]]:
    """The seconds of each step. Every setup starts from the cache `context` and is fed `tokens`.

    They are interleaved, `burst` tokens at a time, so that a noisy machine slows them all alike.
    """
    if tokens.shape[1] <= _WARM_UP:
        raise ValueError(f"Give more than {_WARM_UP} tokens: that many only warm up")
    for name, setup in setups.items():
        if setup.cache.get_seq_length():
            raise ValueError(f"The cache of {name!r} has been used. Make the setups afresh")
        for index, layer in enumerate(context.layers):
            setup.cache.update(layer.keys, layer.values, index)
    bursts = tokens.split(burst, 1)

    def trial(name: str, remaining: Iterator[torch.Tensor]) -> Iterator[float]:
        cache, attention, linears = setups[name]
        with using(model, attention), linears:
            for token in next(remaining).split(1, 1):
                start = time.perf_counter()
                logits = advance(model, token, cache)
                yield time.perf_counter() - start
        check(name, logits)

    trials = {name: partial(trial, name, iter(bursts)) for name in setups}
    seconds = harness.interleave(trials, len(bursts))
    return {name: samples[_WARM_UP:] for name, samples in seconds.items()}


def run(model: Any, context: int, new_tokens: int) -> dict[str, Any]:
    if context < 1 or new_tokens < _WARM_UP + 2:
        raise AttnlabError(f"Use a context of at least 1, and at least {_WARM_UP + 2} new tokens.")
    check_length(model, context + new_tokens)
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(model.config.vocab_size, (1, context + new_tokens), generator=generator)
    setups, filled = usual_setups(model, context + new_tokens), DynamicCache()
    with using(model, "attnlab"):
        advance(model, tokens[:, :context], filled)
    latest: dict[str, torch.Tensor] = {}

    def check(name: str, logits: torch.Tensor) -> None:
        latest[name] = logits
        if "SparQ" not in name and not (logits - latest[STOCK]).abs().max() <= _SAME_LOGITS:
            raise AttnlabError(f"The logits with {name} are not those of {STOCK}.")

    seconds = time_decoding(model, filled, setups, tokens[:, context:], check=check)
    rows = [
        {
            "setup": name,
            "seconds": statistics.median(samples),
            "quartiles": harness.quartiles(samples)[::2],
            "speed_ratio": statistics.median(seconds[STOCK]) / statistics.median(samples),
        }
        for name, samples in seconds.items()
    ]
    machine = {"cpu": cpu_description()[0], "threads": torch.get_num_threads()}
    versions = {"torch": torch.__version__, "transformers": transformers.__version__}
    return {**machine, **versions, "context": context, "rows": rows}


def table(results: dict[str, Any]) -> str:
    lines = [", ".join(f"{key} {value}" for key, value in results.items() if key != "rows"), ""]
    lines.append(f"{'setup':36}ms a token   quartiles  tokens/s  ratio")
    for row in results["rows"]:
        low, high = (1e3 * seconds for seconds in row["quartiles"])
        lines.append(
            f"{row['setup']:36}{row['seconds'] * 1e3:10.1f}  {f'{low:.0f} to {high:.0f}':>10}  "
            f"{1 / row['seconds']:8.1f}  {row['speed_ratio']:5.2f}"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m attnlab.huggingface.bench", description=__doc__)
    parser.add_argument("--model", help="a name on Hugging Face, or a folder")
    parser.add_argument("--context", type=int, default=4096, help="tokens already in the cache")
    parser.add_argument("--tokens", type=int, default=48, help="new tokens for each setup")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    try:
        results = run(load(arguments.model)[0], arguments.context, arguments.tokens)
    except AttnlabError as error:
        sys.exit(str(error))
    print(json.dumps(results) if arguments.json else table(results))


if __name__ == "__main__":
    main()
