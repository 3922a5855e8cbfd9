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
    """Without those at padding, which mean nothing."""
    torch.manual_seed(0)
    found = [
        x for x in tree_leaves(model(**inputs)) if torch.is_tensor(x) and x.is_floating_point()
    ]
    if (mask := inputs.get("attention_mask")) is None:
        return found
    return [x[mask.bool()] if x.shape[:2] == mask.shape else x for x in found]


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
        for inputs in small.input_sets(model):
            if runs := list(_with_and_without_padding(model, inputs)):
                return config, model.state_dict(), runs


def _with_and_without_padding(model, inputs):
    variants = [inputs]
    if "input_ids" in inputs:
        right = (torch.arange(inputs["input_ids"].shape[1]) < torch.tensor([[99], [10]])).long()
        variants += [inputs | {"attention_mask": mask} for mask in (right, right.flip(1))]
    for variant in variants:
        try:
            expected = outputs(model, variant)
        except Exception:
            return
        if expected and all(x.isfinite().all() for x in expected):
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
                size = right.abs().max().item() if right.numel() else 0
                torch.testing.assert_close(own, right, atol=5e-4 * size, rtol=0)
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
    assert counts["equal"] > len(verdicts) / 3
