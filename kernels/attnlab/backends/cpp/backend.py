"""The C++ backend."""

from typing import Any, ClassVar

from attnlab.backends.compiled import CompiledBackend
from attnlab.backends.cpp.causes import CAUSES, OTHER_WIDTH, UNDEFINED_BEHAVIOUR
from attnlab.backends.cpp.tracer.build import build_traced
from attnlab.backends.cpp.tracer.counts import GRADING_CACHE_BYTES, Counts, TraceSettings
from attnlab.backends.interface import Work
from attnlab.backends.markers import Markers
from attnlab.building.extension import build_extension
from attnlab.building.source import Source
from attnlab.errors import Finding
from attnlab.running.calls import Call, Outcome
from attnlab.running.findings import SEGFAULTS
from attnlab.running.runner import Runner

_KNOWN_GOOD = """\
void self_test(View1<float> x) {
  std::vector<float> ones(x.shape[0], 1.0f);
#pragma omp parallel for
  for (int64_t n = 0; n < x.shape[0]; ++n) x(n) += ones[n];
}
"""


class CppBackend(CompiledBackend):
    name = "cpp"
    suffix = ".cpp"
    markers = Markers("//", "not_implemented();")
    probe_slowdown = 10
    count_settings: ClassVar = {"cache_bytes": GRADING_CACHE_BYTES, "ways": None, "record": 0}
    is_native_portable = True
    known_good = _KNOWN_GOOD
    causes = CAUSES

    def recognises(self, source: Source) -> bool:
        return True

    def _build(self, source: Source, instrumented: bool) -> Runner:
        if instrumented:
            return build_traced(source)
        built = build_extension(source)
        return Runner(source, built.library, built.warnings)

    def probe(self, program: Runner, call: Call, **settings: Any) -> Outcome:
        """The settings are `cache_bytes`, by default 0 for no cache, `ways` and `record`."""
        settings = {"cache_bytes": 0, "find_races": call.find_races, **settings}
        return program.call(call, TraceSettings(**settings))

    def uncounted_work(self, outcome: Outcome, work: Work) -> Finding | None:
        counts: Counts = outcome.counters
        for name, needed in work.elements.items():
            is_output = name in work.outputs
            seen = (counts.elements_written if is_output else counts.elements_read)[name]
            if seen < needed:
                verb = "written" if is_output else "read"
                message = f"{seen:,} elements of {name} were {verb}, and {needed:,} have to be."
                fields = {"memory": name, "seen": seen, "needed": needed}
                return Finding("unseen", message, reason=f"too-few-{verb}", fields=fields)
        return None

    def why_builds_differ(self, source: Source) -> str:
        return OTHER_WIDTH if "vec::" in source.flattened() else UNDEFINED_BEHAVIOUR

    def next_step(self, finding: Finding, name: str) -> str:
        if finding.reason not in SEGFAULTS:
            return ""
        exact = f"{name}.count(...), with the same arguments, finds the first bad access."
        return f"In optimised code a line is approximate. {exact}"


CPP = CppBackend()
