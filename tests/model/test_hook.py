"""The attention hook, on small models with random weights."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import attnlab
from attnlab_grader.exercises import EXERCISES
from tests.kernels.tensors import noise
from tests.model.support import LEFT_PADDED, TOKENS, assert_same, decoded
from tests.support import edited

MASKS = pytest.mark.parametrize("mask", [None, LEFT_PADDED], ids=["plain", "padded"])


def answer(name, *changes):
    return attnlab.Kernel(name, edited(name, *changes) if changes else EXERCISES[name].solution)


def all_blocks(q, k):
    return torch.tensor(True)


@MASKS
@pytest.mark.parametrize(
    "kind, settings",
    [
        ("llama", {}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
        ("mistral", {"sliding_window": 7}),
        ("gemma3_text", {"sliding_window": 7}),
    ],
)
def test_the_library_gives_torchs_logits(tiny, kind, settings, mask):
    model = tiny(kind, **settings)
    assert_same(decoded(model, "attnlab", mask), decoded(model, "sdpa", mask))


@MASKS
def test_with_the_static_cache(tiny, hf, mask):
    model, options = tiny(), {"cache_implementation": "static", "disable_compile": True}
    for name in ("attnlab", hf.register("own", answer("flash_attention").in_process())):
        assert_same(decoded(model, name, mask, **options), decoded(model, "sdpa", mask))


@pytest.fixture
def calls(hf, monkeypatch):
    """The keywords of each call of the library."""
    from attnlab.huggingface import methods

    seen = []
    for name in ("attention", "varlen_attention"):
        function = getattr(methods, name)
        monkeypatch.setattr(
            methods, name, lambda *x, n=name, f=function, **kw: seen.append((n, kw)) or f(*x, **kw)
        )
    return seen


@MASKS
def test_a_models_window_is_a_window_and_no_mask(tiny, calls, mask):
    tiny("mistral", sliding_window=7)(TOKENS, attention_mask=mask)
    assert calls and {(kw["window"], kw["mask"]) for _, kw in calls} == {(7, None)}


@pytest.mark.parametrize("window", [None, 5])
@pytest.mark.parametrize("by_collator", [False, True])
def test_a_packed_batch_trains_as_its_sequences_do_apart(tiny, calls, window, by_collator):
    model, lengths = tiny("mistral", sliding_window=window), [9, 1, 6]
    tokens, ends = TOKENS[:1, :16], torch.tensor([0, 9, 10, 16]).int()
    extra = {
        "position_ids": torch.cat([torch.arange(n) for n in lengths])[None],
        "use_cache": by_collator,
    }
    if by_collator:
        extra |= {
            "cu_seq_lens_q": ends,
            "cu_seq_lens_k": ends,
            "max_length_q": 9,
            "max_length_k": 9,
        }
    with torch.enable_grad():
        packed = model(tokens, **extra).logits
        assert {name for name, _ in calls} == {"varlen_attention"}
        model.set_attn_implementation("eager")
        apart = torch.cat([model(own).logits for own in tokens.split(lengths, 1)], 1)
        weight = model.model.embed_tokens.weight
        assert_same(*(torch.autograd.grad(x.square().mean(), weight)[0] for x in (packed, apart)))
    assert_same(packed, apart)


def test_a_long_causal_mask_takes_no_memory_until_a_model_uses_it(hf):
    from attnlab.huggingface.masks import examined, make_mask

    assert make_mask(batch_size=1, q_length=2**20, kv_length=2**20).shape == (1, 1, 2**20, 2**20)
    mask, x = make_mask(batch_size=1, q_length=2, kv_length=2), torch.ones(1, 1, 2, 1)
    assert (mask == 0).tolist() == [[[[True, False], [True, True]]]]
    mask[..., 0, 1] = 0
    assert not examined(mask, x, x, reads_floats=True)[0].is_causal


@settings(max_examples=150)
@given(data=st.data(), sizes=st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(1, 4)))
def test_any_mask_means_what_it_says_whatever_pattern_is_seen_in_it(data, sizes):
    from transformers import AttentionInterface

    (b, lq, lk), hook = sizes, AttentionInterface()[attnlab.huggingface.register()]
    i, j, small = torch.arange(lq)[:, None] + lk - lq, torch.arange(lk), st.integers(0, 4)
    cut, window, start = (
        torch.tensor([data.draw(small) for _ in range(b)]).view(b, 1, 1, 1) for _ in range(3)
    )
    parts = [j <= i, j > i - window, j >= start, (i < cut) == (j < cut), j < lk - start, j != cut]
    mask = torch.ones(b, 1, lq, lk, dtype=torch.bool)
    for part in parts:
        mask = mask & part if data.draw(st.booleans()) else mask
    q, (k, v) = noise(b, 2, lq, 4), noise(2, b, 1, lk, 4)
    expected = attnlab.attention_oracle(q, k, v, mask=mask)
    assert_same(hook(None, q, k, v, mask)[0].transpose(1, 2), expected.float())


def test_without_a_mask_only_the_calls_own_is_causal_counts(hf):
    from transformers import AttentionInterface

    hook, module, qkv = AttentionInterface()["attnlab"], torch.nn.Module(), noise(3, 1, 2, 5, 4)
    module.is_causal = True
    for is_causal in (None, False, True):
        expected = attnlab.attention_oracle(*qkv, causal=bool(is_causal)).float()
        assert_same(hook(module, *qkv, None, is_causal=is_causal)[0].transpose(1, 2), expected)


def test_fifty_steps_of_training_give_torchs_losses(tiny):
    """With GQA, and in turn without padding, with it on the left and with it on the right."""

    def losses(name):
        model = tiny().train()
        model.set_attn_implementation(name)
        optimiser = torch.optim.AdamW(model.parameters(), 1e-3)
        for step in range(50):
            mask = [torch.ones_like(TOKENS), LEFT_PADDED, LEFT_PADDED.flip(1)][step % 3]
            labels = TOKENS.masked_fill(mask * mask.roll(1, 1) == 0, -100)
            with torch.enable_grad():
                loss = model(TOKENS, attention_mask=mask, labels=labels).loss
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            yield loss.item()

    ours = list(losses("attnlab"))
    assert ours == pytest.approx(list(losses("sdpa")), abs=1e-4)
    assert ours[-1] < ours[0] - 2


def test_an_encoder_is_not_made_causal(tiny, hf):
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 24, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = BertModel(BertConfig(vocab_size=97, initializer_range=0.3, **sizes)).eval()
    for mask in (None, LEFT_PADDED.flip(1)):
        results = []
        for name in ("sdpa", "attnlab", hf.register("own", answer("flash_attention"))):
            model.set_attn_implementation(name)
            results.append(model(TOKENS, attention_mask=mask).last_hidden_state)
        assert_same(results[1], results[0])
        assert_same(results[2], results[0])


METHODS = {
    "naive, in its own process": lambda hf: answer("naive_attention"),
    "decode": lambda hf: answer("decode_attention").in_process(),
    "a function": lambda hf: attnlab.attention_oracle,
    "SparQ with every key": lambda hf: hf.Sparq(r=8, top_k=99, reallocate=True),
    "every block": lambda hf: hf.BlockSparse(all_blocks, 4, 3),
    "every block, by a kernel": lambda hf: hf.BlockSparse(
        all_blocks, 4, 3, kernel=answer("block_sparse_attention").in_process()
    ),
}


@pytest.mark.parametrize("method", METHODS)
def test_any_exact_method_gives_torchs_logits(tiny, hf, method):
    model, name = tiny("gpt2", scale_attn_weights=False), hf.register("own", METHODS[method](hf))
    for mask in (None, LEFT_PADDED):
        assert_same(decoded(model, name, mask), decoded(model, "sdpa", mask))


def test_the_logits_come_from_the_kernel_that_is_given(tiny, hf):
    model, wrong = tiny(), answer("flash_attention", ("h / (Hq / Hkv)", "h % Hkv"))
    expected = decoded(model, "sdpa")
    assert (decoded(model, hf.register("own", wrong))[0] - expected[0]).abs().max() > 0.1
    late = decoded(model, hf.register("own", decode=wrong))
    assert_same(late[0], expected[0])
    assert (late[1] - expected[1]).abs().max() > 0.1


@MASKS
def test_sparq_is_the_same_by_every_route(tiny, hf, mask):
    model, settings = tiny(), {"r": 3, "top_k": 6, "local": 2, "reallocate": True}

    def oracle(q, k, v, **options):
        return attnlab.sparq_oracle(q, k, v, **settings)

    expected = decoded(model, hf.register("own", decode=oracle), mask)
    assert (expected - decoded(model, "sdpa", mask)).abs().max() > 0.1
    for kernel in (None, answer("sparq_attention").in_process()):
        name = hf.register("own", decode=hf.Sparq(**settings, kernel=kernel))
        for cache in (None, hf.InPlaceCache(sparq=True)):
            assert_same(decoded(model, name, mask, cache), expected)


def last_keys(q, k):
    return attnlab.window_blocks(q.shape[2], k.shape[2], block_q=4, block_k=2, window=3)


@pytest.mark.parametrize("method", ["Sparq", "BlockSparse"])
@pytest.mark.parametrize("role", ["attention", "decode"])
def test_perplexity_in_one_pass_is_that_of_decoding_token_by_token(tiny, hf, role, method):
    model, cache = tiny(), hf.InPlaceCache(sparq=True)
    hf.advance(model, TOKENS[:, :12], cache)
    settings = {"Sparq": (3, 5, 0, True), "BlockSparse": (last_keys, 4, 2)}[method]
    name = hf.register("own", **{role: getattr(hf, method)(*settings)})
    found = hf.perplexity(model, TOKENS[:, 12:], cache=cache, attention=name)
    assert (cache.get_seq_length(), model.config._attn_implementation) == (12, "attnlab")
    model.set_attn_implementation(name)
    logits = [hf.advance(model, token, cache) for token in TOKENS[:, 12:-1].split(1, 1)]
    loss = torch.nn.functional.cross_entropy(torch.stack(logits, 2), TOKENS[:, 13:])
    assert found == pytest.approx(loss.exp().item(), rel=1e-4)


def test_the_running_mean_is_not_used_where_a_model_rearranges_v(tiny, hf):
    model, name = tiny("diffllama"), hf.register("own", decode=hf.Sparq(2, 4, reallocate=True))
    assert_same(decoded(model, name, cache=hf.InPlaceCache(sparq=True)), decoded(model, name))


def test_a_block_mask_is_the_models_own_sliding_window(tiny, hf):
    def window(q, k):
        return attnlab.window_blocks(q.shape[2], k.shape[2], block_q=1, block_k=1, window=7)

    name = hf.register("own", hf.BlockSparse(window, 1, 1))
    expected = decoded(tiny("mistral", sliding_window=7), "sdpa")
    assert_same(decoded(tiny("mistral", sliding_window=None), name), expected)


@pytest.mark.parametrize(
    "kind, settings, call, words",
    [
        ("gemma2", {}, {}, "softcap, soft-capping"),
        ("gpt_oss", {"num_local_experts": 4}, {}, "s_aux, learned attention sinks"),
        ("llama", {}, {"output_attentions": True}, "output_attentions"),
        ("llama", {}, {"alibi": 1}, r"alibi.*ignore=\['alibi'\]"),
        ("bloom", {}, {}, "computes its own attention"),
        ("git", {}, {}, "A git model computes its own attention"),
    ],
)
def test_what_we_lack_is_refused_by_name(tiny, kind, settings, call, words):
    with pytest.raises(attnlab.ModelError, match=words):
        tiny(kind, **settings)(TOKENS, **call)


def test_dropout_gradients_and_other_masks_are_refused(tiny, hf):
    with pytest.raises(attnlab.ModelError, match=r"dropout \(0.1\).*set it to 0"):
        tiny(attention_dropout=0.1).train()(TOKENS)
    model = tiny()
    for method, words in [
        (hf.Sparq(1, 1), "sparq has no backward pass"),
        (answer("flash_attention"), "autograd cannot see into a kernel"),
    ]:
        model.set_attn_implementation(hf.register("own", method))
        with torch.enable_grad(), pytest.raises(ValueError, match=words):
            model(TOKENS)
    model.set_attn_implementation(hf.register("own", attnlab.attention_oracle, ignore=["note"]))
    assert_same(model(TOKENS, note=1).logits, tiny()(TOKENS).logits)
    with pytest.raises(attnlab.ModelError, match="padding_side = 'left'"):
        model(TOKENS, attention_mask=LEFT_PADDED.flip(1))


def test_register_refuses_what_it_cannot_call(tiny, hf):
    for name in ("my_flash", "sdpa", "a/b"):
        with pytest.raises(ValueError, match="one of its own"):
            hf.register(name)
    with pytest.raises(TypeError, match=r"BlockSparse\(..., kernel=...\)"):
        hf.register("own", answer("block_sparse_attention"))
    with pytest.raises(TypeError, match="parameters of sparq_attention"):
        hf.Sparq(1, 1, kernel=answer("flash_attention"))
    with pytest.raises(TypeError, match="mask must be a function"):
        hf.BlockSparse(torch.ones(1), 1, 1)
    with pytest.raises(ValueError, match=r"must return \[B, Hq, Lq, Dv\]"):
        decoded(tiny(), hf.register("own", lambda q, k, v, **options: v))
