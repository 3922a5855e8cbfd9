"""The benchmarks, at toy sizes. Nothing here depends on how long anything takes."""

import json

import pytest
import torch

from attnlab.benchmarks import (
    backward,
    decode,
    pacers,
    picture,
    prefill,
    serving,
    sizes,
    sparse,
    suite,
    sweep,
    tables,
)
from attnlab.benchmarks.peers import FOLDED, onnx_version, torch_ways
from attnlab.errors import AttnlabError
from attnlab.oracles.autograd import attention_oracle
from attnlab.timing import harness
from attnlab.timing.roofs import Roofs


@pytest.fixture
def toy_sizes(monkeypatch):
    shape, cache = prefill.Shape(2, 4, 128, 16, 2), decode.Shape(8, 4, 1024, 64)
    for module, changes in {
        harness: {"ROUNDS": 1, "SETTLE_SECONDS": 0, "TRIAL_SECONDS": 0},
        prefill: {"SHAPES": [shape], "ODD_SHAPES": [shape._replace(L=37)]},
        decode: {"SHAPES": [cache], "ODD_SHAPES": [cache], "ONE_KV_HEAD": cache, "_MOST_BYTES": 1},
        sparse: {"SPARQ_SHAPE": cache._replace(Hq=4), "BLOCK_SHAPE": shape._replace(L=512)},
        backward: {"MODELS": [(1, {"context": 8})]},
        serving: {
            "FEW_QUERIES": sweep.Problem(1, 2, 2, 2, 100, 16),
            "WINDOW": sweep.Problem(1, 2, 2, 100, 100, 16, causal=True, window=9),
            "CHUNK": sweep.Problem(1, 4, 2, 20, 64, 16, causal=True),
            "PACKED_LENGTHS": [3, 40],
        },
        sweep: {"COUNT": 12, "_MOST_FLOPS": 1e7},
        pacers: {"measure_roofs": lambda: Roofs(2, 1e11, {})},
        sizes: {"LENGTHS": (200,)},
        suite: {"measure_roofs": lambda **_: Roofs(2, 1e11, {"memory": 1e10})},
    }.items():
        for name, value in changes.items():
            monkeypatch.setattr(module, name, value)


@pytest.mark.slow
def test_every_part_gives_json_a_table_and_a_picture(toy_sizes, tmp_path):
    results = json.loads(json.dumps(suite.run(suite.PARTS, print)))
    dense, causal = results["prefill"]
    assert (dense["flops"], causal["flops"]) == (8 * 64 * 128 * 128, 8 * 64 * 128 * 129 // 2)
    assert ("onnxruntime" in causal["seconds"]) == bool(onnx_version())
    times = {name: quartiles[1] for name, quartiles in causal["seconds"].items()}
    ours, faster_peer = times.pop("attnlab"), min(times.values())  # of the one round
    assert causal["over_faster_peer"] == pytest.approx([faster_peer / ours] * 3)
    assert set(results["decode"][0]["over"]) == {"paged NHD", "paged HND", "torch", "torch folded"}
    text = "\n".join(tables.sections(results))
    for words in ("[2, 4, 128, 16] on 2", "in bfloat16", "odd sizes", "SparQ", "tiny", "Scratch"):
        assert words in text
    assert [row["flops"] for row in results["backward"]] == [
        2.5 * dense["flops"],
        2.5 * causal["flops"],
    ]
    assert "The backward pass at odd sizes" in text and "batch 1, context 8" in text
    assert "window=9" in text and "2 packed sequences" in text and "Of 12 random shapes" in text
    assert results["roofs"]["peak_flops"] >= causal["peak_flops"] >= 1e11
    picture.save(results, tmp_path / "roofline.svg")
    assert "<svg" in (tmp_path / "roofline.svg").read_text()


@pytest.mark.parametrize("spoil", [lambda x: x * 1.001, lambda x: x * torch.nan])
def test_a_wrong_result_is_not_timed(toy_sizes, monkeypatch, spoil):
    right = prefill.attention
    monkeypatch.setattr(prefill, "attention", lambda *a, **k: spoil(right(*a, **k)))
    monkeypatch.setattr(prefill, "onnx_ways", lambda *_: {})
    monkeypatch.setattr(harness, "time_calls", pytest.fail)
    with pytest.raises(AttnlabError, match=r"attnlab .* is wrong"):
        prefill.compare(prefill.SHAPES[0], True, torch.float32)


def test_a_wrong_gradient_is_not_timed(toy_sizes, monkeypatch):
    right = backward.attention

    def wrong(q, k, v, **options):
        return right(q, 1.001 * k - 0.001 * k.detach(), v, **options)

    monkeypatch.setattr(backward, "attention", wrong)
    monkeypatch.setattr(harness, "time_calls", pytest.fail)
    with pytest.raises(AttnlabError, match=r"dk of attnlab .* is wrong"):
        backward.compare(prefill.SHAPES[0], True)


def test_each_contestant_rotates_through_its_own_caches():
    calls = {n: harness.in_rotation((lambda x=x, n=n: n + x) for x in "12") for n in "ab"}
    assert [calls[n]() for n in "abaa"] == ["a1", "b1", "a2", "a1"]


def test_rounds_are_interleaved_and_ratios_are_taken_round_by_round():
    clock = iter([1, 4, 10, 20, 2, 6])
    times = harness.interleave({name: lambda: [next(clock)] for name in ("own", "peer")}, 3)
    assert times == {"own": [1, 10, 2], "peer": [4, 20, 6]}
    assert harness.speed_ratio(times["own"], times["peer"]) == [2.5, 3, 3.5]


def test_a_share_is_of_the_best_reading_and_never_above_it():
    roof = pacers.best_rate(lambda: 100, [5, 1, 4])
    assert pacers.share_of(50 / roof, [1, 1, 1]) == [0.5] * 3
    assert pacers.share_of(123 / roof, [1, 1, 1]) is None


@pytest.mark.parametrize(
    "causal, lq, window", [(False, 3, None), (True, 3, None), (True, 1, None), (True, 9, 4)]
)
def test_every_way_to_call_torch_computes_the_same(causal, lq, window):
    qkv = sweep.inputs(sweep.Problem(2, 6, 2, lq, 9, 8))
    expected = attention_oracle(*qkv, causal=causal and "bottom_right", window=window)
    ways = torch_ways(*qkv, causal, window)
    assert FOLDED in ways
    for call in ways.values():
        torch.testing.assert_close(call(), expected.float())
