"""The in-place cache, and the linear layers' kernel."""

import copy

import pytest
import torch

from tests.model.support import LEFT_PADDED, TOKENS, assert_same, decoded


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("attention", ["sdpa", "attnlab"])
@pytest.mark.parametrize("kind, settings", [("llama", {}), ("mistral", {"sliding_window": 7})])
def test_it_stands_in_for_the_stock_cache(tiny, hf, kind, settings, attention, beams):
    model = tiny(kind, **settings)
    ours = decoded(model, attention, LEFT_PADDED, hf.InPlaceCache(sparq=True), num_beams=beams)
    assert_same(ours, decoded(model, "sdpa", LEFT_PADDED, num_beams=beams))


def test_it_appends_in_place_and_keeps_sparqs_extras_in_step(hf):
    k, v = torch.randn(2, 2, 3, 300, 4)
    cache = hf.InPlaceCache(100, sparq=True)

    def append(cache, j):
        keys, values = cache.update(k[:, :, j : j + 1], v[:, :, j : j + 1], 0)
        assert torch.equal(keys, k[:, :, : j + 1]) and torch.equal(values, v[:, :, : j + 1])
        assert torch.equal(keys.attnlab_extras.k_t, keys.mT)
        torch.testing.assert_close(keys.attnlab_extras.v_sum, values.double().sum(2))
        return keys

    # The views are kept, or a new buffer could be given the address of one that was freed.
    views = [append(cache, j) for j in range(299)]
    homes = [view.data_ptr() for view in views]
    assert (len(set(homes[:100])), len(set(homes))) == (1, 3)
    assert append(copy.deepcopy(cache), 299).data_ptr() != homes[-1]
    fork = copy.copy(cache.layers[0])
    append(cache, 299)
    fork.update(-k[:, :, :1], -v[:, :, :1])
    assert torch.equal(cache.layers[0].keys, k)
    with torch.inference_mode():
        cache.crop(-11)
        append(cache, 289)
    append(cache, 290)
    with pytest.raises(ValueError, match="holds 2 sequences, and was given 1"):
        cache.update(k[:1], v[:1], 0)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
@pytest.mark.parametrize("rounded", [False, True])
def test_fast_linears_change_no_logit_and_leave_no_trace(tiny, hf, kind, rounded):
    model = tiny(kind, hidden_size=42, intermediate_size=67)
    model = model.bfloat16().float() if rounded else model
    expected = decoded(model, "sdpa")
    with hf.FastLinears(model), torch.profiler.profile() as profile:
        model(TOKENS[:, :1])
    assert not {"aten::linear", "aten::addmm"} & {event.name for event in profile.events()}
    with hf.FastLinears(model):
        assert_same(decoded(model, "sdpa"), expected)
    with (fast := hf.FastLinears(model)):
        twin = copy.deepcopy(model)
    for weight in model.parameters():
        weight.mul_(2)
    assert_same(decoded(twin, "sdpa"), expected)
    expected = decoded(model, "sdpa")
    with fast:
        torch.testing.assert_close(decoded(model, "sdpa"), expected, atol=5e-3, rtol=1e-3)
    assert not any("forward" in vars(module) for module in model.modules())


CHANGES = {
    "in place": lambda layer, _: layer.weight.mul_(2),
    "through data": lambda layer, _: layer.weight.data.mul_(2),
    "through an older view": lambda _, older: older[0].add_(1),
    "through numpy": lambda layer, _: layer.weight.detach().numpy().fill(3),
    "loaded": lambda layer, _: layer.load_state_dict(
        {n: x + 1 for n, x in layer.state_dict().items()}
    ),
    "new data": lambda layer, _: setattr(layer.weight, "data", layer.weight.data + 1),
    "transposed": lambda layer, _: setattr(layer.weight, "data", layer.weight.data.T),
    "a new weight": lambda layer, _: setattr(layer, "weight", torch.nn.Parameter(-layer.weight)),
    "a new bias": lambda layer, _: setattr(layer, "bias", torch.nn.Parameter(layer.bias + 1)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("is_conv", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fast_linears_never_use_stale_weights(hf, change, is_conv, mode):
    from transformers.pytorch_utils import Conv1D

    def assert_current():
        assert_same(layer(x), type(layer).forward(layer, x))

    with mode():
        for is_inside in (False, True):
            layer, x = (Conv1D if is_conv else torch.nn.Linear)(21, 21), torch.randn(2, 21)
            fast, older = hf.FastLinears(layer.bfloat16().float()), layer.weight.data
            with fast, hf.FastLinears(layer):
                assert_current()
                assert layer.forward.copy.holds(layer.weight)
                if is_inside:
                    CHANGES[change](layer, older)
                    assert_current()
            CHANGES[change](layer, older)
            with fast:
                assert_current()


def test_fast_linears_make_no_copy_of_memory_that_numpy_has(hf):
    layer = torch.nn.Linear(8, 8, bias=False).bfloat16().float()
    shared = layer.weight.detach().numpy()
    with hf.FastLinears(layer):
        shared.fill(1)
        assert (layer(torch.ones(8)) == 8).all()


def test_the_benchmark_tabulates_and_will_not_time_a_wrong_kernel(tiny, hf, monkeypatch):
    from attnlab.errors import AttnlabError
    from attnlab.huggingface import bench

    results = bench.run(tiny(), context=40, new_tokens=5)
    assert results["rows"][0]["speed_ratio"] == 1
    assert "static cache" in bench.table(results)
    wrong = hf.register("own", lambda q, k, v, **options: q)
    monkeypatch.setattr(bench, "register", lambda *arguments, **options: wrong)
    with pytest.raises(AttnlabError, match="are not those of stock"):
        bench.run(tiny(), context=40, new_tokens=5)
