"""Runs a traced build in the runner process, and reads the tracer's counts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from attnlab.backends.cpp.tracer.counts import Counts, TraceSettings
from attnlab.backends.cpp.tracer.findings import EXPLANATIONS
from attnlab.errors import Finding
from attnlab.running.calls import Outcome
from attnlab.running.findings import AddressContext, explain
from attnlab.running.runner import Runner
from attnlab.running.signature import Signature


class TracedRunner(Runner):
    def _settings_words(self, settings: TraceSettings, signature: Signature) -> list[int]:
        return settings.words()

    def _explain(self, stop: Mapping[str, Any], context: AddressContext) -> Finding:
        return explain(stop, context, EXPLANATIONS)

    def _conclude(
        self, outcome: Outcome, reply: dict[str, Any], context: AddressContext, settings: Any
    ) -> Outcome:
        outcome = super()._conclude(outcome, reply, context, settings)
        assert context.shared
        raw = reply["records"]
        context.heap = range(raw["heap_begin"], raw["heap_end"])
        findings = tuple(self._explain(found, context) for found in raw["findings"])
        counts = Counts.from_reply(raw, list(context.shared.tensors), settings, findings)
        threads = len(counts.work_by_thread)
        outcome = replace(outcome, threads=threads, is_lopsided=counts.is_lopsided)
        return replace(outcome, counters=counts, findings=findings)
