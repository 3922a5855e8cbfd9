"""Runs many jobs, on this machine's cores or on a Dask cluster, and yields each as it ends."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import dataclass
from functools import partial
from itertools import islice

from attnlab.errors import AttnlabError
from attnlab.sandbox import Kind
from attnlab_grader.checking.background import in_background
from attnlab_grader.checking.version import checker_version
from attnlab_grader.classroom.jobs.job import Job, Result
from attnlab_grader.classroom.jobs.supervisor import run_job, unavailable_reason

_CONNECT_SECONDS = 30
_QUEUED_ON_A_CLUSTER = 512


@dataclass(frozen=True)
class Pool:
    submit: Callable[[Job], Future[Result]]
    at_once: int

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Result]]:
        """Takes a job only when there is room for it, so that a class is never in memory whole."""
        waiting, running = iter(jobs), dict[Future[Result], Job]()
        while True:
            room = self.at_once - len(running)
            running |= {self.submit(job): job for job in islice(waiting, room)}
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), _outcome(future)


def _outcome(future: Future[Result]) -> Result:
    try:
        return future.result()
    except CancelledError:
        advice = "Start it again, and repeat this command: what was finished is kept."
        raise AttnlabError(f"The Dask scheduler has gone. {advice}") from None
    except Exception as error:
        return Result("error", f"{type(error).__name__}: {error}")


@contextlib.contextmanager
def local_pool(
    at_once: int, sandbox: Kind, hidden: Sequence[str], languages: Collection[str] = ()
) -> Iterator[Pool]:
    if why := unavailable_reason(sandbox, checker_version(), languages):
        raise AttnlabError(why)
    yield Pool(lambda job: in_background(partial(run_job, job, hidden)), at_once)


@contextlib.contextmanager
def cluster_pool(
    address: str, sandbox: Kind, hidden: Sequence[str], languages: Collection[str] = ()
) -> Iterator[Pool]:
    """A job carries all that it needs. Dask gives a lost worker's jobs to another."""
    try:
        from distributed import Client
    except ImportError:
        advice = "Install it: ./run exec python -m pip install distributed"
        raise AttnlabError(f"--scheduler needs Dask. {advice}") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        advice = "Start one with `dask scheduler`, and give the address that it prints."
        raise AttnlabError(f"No Dask scheduler answers at {address}. {advice}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
            reasons = client.run(unavailable_reason, sandbox, checker_version(), languages)
        except Exception as error:
            advice = f"Where attnlab is installed, run: dask worker {address}"
            raise AttnlabError(f"The cluster has no usable worker ({error}). {advice}") from error
        for worker, why in reasons.items():
            if why:
                raise AttnlabError(f"The worker {worker} cannot grade. {why}")
        executor = client.get_executor(pure=False)
        yield Pool(lambda job: executor.submit(run_job, job, hidden), _QUEUED_ON_A_CLUSTER)
