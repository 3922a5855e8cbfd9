"""Each answer is written once, between solution markers. Its stub and the key come from that."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

ABOUT_HELPERS = "Helper functions of your own can go here."


@dataclass(frozen=True)
class Markers:
    comment: str  # starts a comment in the language
    placeholder: str  # the statement that stands for a function's missing body
    # What to say in place of these helpers.
    about_helpers: Callable[[str], str] = lambda _: ABOUT_HELPERS

    @property
    def _solution(self) -> re.Pattern[str]:
        mark = re.escape(self.comment)
        return re.compile(
            rf"^(?P<indent> *){mark} BEGIN SOLUTION\n(?P<body>.*?)^ *{mark} END SOLUTION\n",
            re.MULTILINE | re.DOTALL,
        )

    def has_solution(self, marked: str) -> bool:
        return self._solution.search(marked) is not None

    def removed_from(self, marked: str) -> str:
        return self._solution.sub(r"\g<body>", marked)

    def stubbed(self, marked: str) -> str:
        """An indented solution is a function's body; one at the margin holds helpers."""
        solutions = list(self._solution.finditer(marked))
        has_one_body = sum(bool(found["indent"]) for found in solutions) == 1

        def replace(found: re.Match[str]) -> str:
            if not (indent := found["indent"]):
                return f"{self.comment} {self.about_helpers(found['body'])}\n"
            size = self._size(each["body"] for each in (solutions if has_one_body else [found]))
            return f"{indent}{self.comment} YOUR CODE HERE ({size})\n{indent}{self.placeholder}\n"

        return self._solution.sub(replace, marked)

    def _size(self, bodies: Iterable[str]) -> str:
        lines = [line.strip() for body in bodies for line in body.split("\n")]
        count = sum(1 for line in lines if line and not line.startswith(self.comment))
        if count <= 2:
            return "a line or two"
        return f"about {count if count < 10 else round(count, -1)} lines"
