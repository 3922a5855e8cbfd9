"""Every architecture that can be built small equals eager attention, or is refused by name."""

import copy
import warnings
from collections import Counter

import pytest
import torch
from torch.utils._pytree import tree_leaves

import attnlab

pytestmark = pytest.mark.slow

SHARDS = 4
# These must be among those that run, so that the sweep cannot pass by building nothing.
EQUAL = "bigbird_pegasus pegasus_x nllb-moe splinter align clap llama mistral bert vit whisper clip"
REFUSED = "git bloom gemma2"


def outputs(model, inputs):
    """With `step`, also those of one more token."""
    torch.manual_seed(0)
    inputs = dict(inputs)
    call, step, mask = (
        getattr(model, inputs.pop("method")),
        inputs.pop("step", None),
        inputs.get("attention_mask"),
    )
    results = [call(**inputs)]
    if step is not None:
        more = {} if mask is None else {"attention_mask": torch.cat([mask, step > 0], 1)}
        results.append(call(step, past_key_values=results[0].past_key_values, **more))
    # BridgeTower always returns the attention weights, which are None from any fused kernel.
    results = [
        [x for n, x in r.items() if n != "attentions"] if isinstance(r, dict) else r
        for r in results
    ]
    return [x for x in tree_leaves(results) if torch.is_tensor(x) and x.is_floating_point()]


def meaningful_outputs(model, inputs):
    """NaN for those that depend on which tokens pad the batch."""
    expected = outputs(model, inputs)
    if not all(x.isfinite().all() for x in expected):
        return []
    if "attention_mask" not in inputs:
        return expected
    # Among so many numbers, a few agree by chance under one other padding.
    for shift in (-1, 1):
        tokens = inputs["input_ids"] + shift * (1 - inputs["attention_mask"])
        pairs = zip(expected, outputs(model, inputs | {"input_ids": tokens}), strict=True)
        expected = [x.where(torch.isclose(x, y, atol=1e-5), torch.nan) for x, y in pairs]
    return expected


def eager_runs(kind):
    """A config, its weights, and each input that it takes with its outputs. None if none runs."""
    from tests.model import architectures as small

    configs = small.small_configs(kind)
    while True:
        try:
            config = next(configs)
            with torch.device("meta"):
                if (
                    small.build(copy.deepcopy(config), "eager").num_parameters()
                    > small.MOST_PARAMETERS
                ):
                    continue
            model = small.build(copy.deepcopy(config), "eager")
            small.randomise(model)
        except StopIteration:
            return None
        except Exception:
            continue
        for method, inputs in small.input_sets(model):
            if runs := list(_variants(model, inputs | {"method": method})):
                return config, model.state_dict(), runs


def _variants(model, inputs):
    variants = [inputs]
    if "input_ids" in inputs:
        right = (torch.arange(inputs["input_ids"].shape[1]) < torch.tensor([[99], [10]])).long()
        variants += [inputs | {"attention_mask": mask} for mask in (right, right.flip(1))]
        variants += [each | {"step": torch.tensor([[5], [6]])} for each in variants[::2]]
    for variant in variants:
        try:
            expected = meaningful_outputs(model, variant)
        except Exception:
            return
        if expected:
            yield variant, expected


def verdict(kind):
    from tests.model.architectures import build

    if not (found := eager_runs(kind)):
        return "not built"
    config, weights, runs = found
    try:
        model = build(config, "attnlab")
        model.load_state_dict(weights)
        for inputs, expected in runs:
            for own, right in zip(outputs(model, inputs), expected, strict=True):
                size = right.nan_to_num().abs().max().item() if right.numel() else 0
                own = own.where(~right.isnan(), torch.nan)
                torch.testing.assert_close(own, right, atol=5e-4 * size, rtol=0, equal_nan=True)
    except attnlab.ModelError:
        return "refused"
    except Exception as error:
        return f"wrong: {error!r}"
    return "equal"


@pytest.mark.parametrize("shard", range(SHARDS))
def test_each_equals_eager_attention_or_is_refused(hf, shard, threads):
    from tests.model.architectures import KINDS

    threads(1)
    with warnings.catch_warnings(action="ignore"):
        verdicts = {kind: verdict(kind) for kind in KINDS[shard::SHARDS]}
    counts = Counter(verdicts.values())
    print(counts)
    assert {kind: said for kind, said in verdicts.items() if said.startswith("wrong")} == {}
    for expected, kinds in (("equal", EQUAL), ("refused", REFUSED)):
        assert {kind: verdicts.get(kind, expected) for kind in kinds.split()} == dict.fromkeys(
            kinds.split(), expected
        )
    assert counts["equal"] > len(verdicts) / 2
