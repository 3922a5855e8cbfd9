"""A small character-level GPT, which trains with whatever attention it is given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn

# Causal attention on q, k and v of [B, H, L, D], with the scale 1 / sqrt(D).
Attention = Callable[[Tensor, Tensor, Tensor], Tensor]


def torch_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


@dataclass(frozen=True)
class Corpus:
    alphabet: str
    tokens: Tensor

    @classmethod
    def of(cls, text: str) -> "Corpus":
        alphabet = "".join(sorted(set(text)))
        index = {character: n for n, character in enumerate(alphabet)}
        return cls(alphabet, torch.tensor([index[character] for character in text]))

    def batch(self, size: int, length: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Random pieces of the text, and the character that follows each position."""
        if len(self.tokens) <= length:
            raise ValueError(f"The text must be longer than the context, of {length} characters")
        starts = torch.randint(len(self.tokens) - length, (size, 1), generator=generator)
        pieces = self.tokens[starts + torch.arange(length + 1)]
        return pieces[:, :-1], pieces[:, 1:]


def python_manual() -> Corpus:
    """The text behind Python's help(), which comes with it, without its tables and indentation."""
    words = " ".join(topics.values()).split()
    return Corpus.of(" ".join(w for w in words if w.isascii() and any(map(str.isalnum, w))))


class _Layer(nn.Module):
    def __init__(self, attention: Attention, width: int, heads: int) -> None:
        super().__init__()
        self.attention, self.heads = attention, heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.project = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.project(self.attention(q, k, v).transpose(1, 2).flatten(2))
        result: Tensor = x + self.feed_forward(x)
        return result


class CharGPT(nn.Module):
    """Two models of one seed start from the same weights, and train on the same batches."""

    def __init__(
        self,
        attention: Attention,
        corpus: Corpus,
        *,
        width: int = 64,
        heads: int = 4,
        layers: int = 2,
        context: int = 64,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"heads ({heads}) must divide width ({width})")
        self.corpus, self.context, self.seed = corpus, context, seed
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.characters = nn.Embedding(len(corpus.alphabet), width)
            self.positions = nn.Embedding(context, width)
            for table in (self.characters, self.positions):
                nn.init.normal_(table.weight, std=0.1)
            self.layers = nn.Sequential(*(_Layer(attention, width, heads) for _ in range(layers)))
            self.logits = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, len(corpus.alphabet)))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.characters(tokens) + self.positions.weight[: tokens.shape[1]]
        result: Tensor = self.logits(self.layers(x))
        return result

    def steps(self, batch: int = 16, rate: float = 5e-3) -> Iterator[float]:
        """Trains with Adam for as long as it is iterated over, and yields each step's loss."""
        generator = torch.Generator().manual_seed(self.seed)
        optimiser = torch.optim.Adam(self.parameters(), rate, fused=True)
        while True:
            tokens, following = self.corpus.batch(batch, self.context, generator)
            loss = nn.functional.cross_entropy(self(tokens).flatten(0, 1), following.flatten())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            yield loss.item()

    @torch.no_grad()
    def write(self, prompt: str, length: int = 200, temperature: float = 0.7) -> str:
        """The prompt, and `length` characters drawn from the model's probabilities."""
        alphabet, generator = self.corpus.alphabet, torch.Generator().manual_seed(self.seed)
        if not prompt or not set(prompt) <= set(alphabet):
            raise ValueError(f"The prompt must be one or more of the characters {alphabet!r}")
        tokens = [alphabet.index(character) for character in prompt]
        for _ in range(length):
            logits = self(torch.tensor([tokens[-self.context :]]))[0, -1]
            if logits.isnan().any():
                raise ValueError("The model gives NaN. Check its attention, and train it again")
            drawn = torch.multinomial((logits / temperature).softmax(0), 1, generator=generator)
            tokens.append(int(drawn))
        return "".join(alphabet[token] for token in tokens)
