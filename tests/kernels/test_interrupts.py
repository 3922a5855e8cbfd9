"""Ctrl-C in a call that would take minutes or hours."""

import signal
from functools import partial

import pytest
import torch

import attnlab
from attnlab.library.backward import backward
from tests.kernels.tensors import assert_close, noise


def rows(length, value=1.0):
    return torch.full((1, 1, 1, 64), value).expand(1, 1, length, 64)


def endless_backward(n):
    q, k, lse = rows(n), rows(n), torch.zeros(1, 1, n)
    backward(q, None, q, k, k, None, None, q, lse, False, None, "HND", None)


def endless_pages(n):
    pool, table = rows(n).transpose(1, 2), ([0, n], [0] * n, [n])
    attnlab.paged_attention(rows(1)[0], pool, pool, *map(torch.tensor, table))


CALLS = {
    "prefill": lambda n: attnlab.attention(rows(100), *[rows(n * n)] * 2),
    "decoding": lambda n: attnlab.attention(rows(1), *[rows(n * n)] * 2),
    "in double": lambda n: attnlab.attention(rows(n // 10), rows(1000), rows(1000, torch.nan)),
    "pages": endless_pages,
    "backward": endless_backward,
    "naive": lambda n: attnlab.attention(*[rows(n)] * 3, impl="naive"),
    "flash": lambda n: attnlab.attention(*[rows(n)] * 3, impl="flash"),
}


@pytest.fixture
def alarm():
    """Runs a handler after some of this process's own processor time, and so inside the call."""
    before = signal.getsignal(signal.SIGVTALRM)

    def set_to(handler, seconds):
        signal.signal(signal.SIGVTALRM, handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)

    yield set_to
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("name", CALLS)
def test_a_long_call_stops_and_the_next_one_is_right(name, count, alarm, threads):
    threads(count)
    CALLS[name](10)  # builds it
    alarm(lambda *_: signal.raise_signal(signal.SIGINT), 0.3)
    with pytest.raises(KeyboardInterrupt):
        CALLS[name](400_000)
    qkv = noise(3, 1, 2, 100, 8)
    assert_close(attnlab.attention(*qkv), attnlab.attention_oracle(*qkv))


def test_a_handler_that_raises_nothing_leaves_the_call_to_finish(alarm):
    attend, results = partial(attnlab.attention, rows(64)), []
    attend(rows(1), rows(1))
    alarm(lambda *_: results.append(attend(rows(9), rows(9, 3.0))), 0.02)
    results.append(attend(rows(2**21), rows(2**21, 2.0)))
    assert [x.unique().tolist() for x in results] == [[3], [2]]
