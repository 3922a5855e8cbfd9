"""The runner process: loads one kernel and calls it on shared memory.

It imports neither torch nor NumPy, so it starts in milliseconds, and a kernel finds no library
here to do its work for it.
"""

import contextlib
import ctypes
import json
import mmap
import os
import resource
import signal
import socket
import sys
import threading
import time
from typing import Any

Message = dict[str, Any]
_WORD = ctypes.c_int64
_MOST_TOUCHED = 2**24  # a larger block may be mostly holes
# A leak that is never written to would reach the memory limit one page fault at a time, which on a
# slow machine takes longer than the time limit, and is then reported as an endless loop.
_MOST_RESERVED = 2**41
_LONGEST_POLL_SECONDS = 0.5
_GUARD_SECONDS = 3
_CORES = os.cpu_count() or 1


def footprint(libc: ctypes.CDLL) -> int:
    """On macOS: the memory that this process holds now, less the file-backed tensors."""
    usage = (ctypes.c_uint64 * 12)()  # a rusage_info_v0, whose ri_phys_footprint is word 9
    libc.proc_pid_rusage(os.getpid(), 0, usage)
    return int(usage[9])


def exceeds_memory(libc: ctypes.CDLL, limit: int) -> bool:
    if sys.platform == "darwin":
        return footprint(libc) > limit
    with open("/proc/self/statm") as file:
        _, resident, shared, _, _, reserved, _ = (
            int(pages) * mmap.PAGESIZE for pages in file.read().split()
        )
    return resident - shared > limit or reserved > _MOST_RESERVED


def unregister_openmp(library: ctypes.CDLL) -> None:
    """LLVM's OpenMP leaves a file in /dev/shm until a normal exit, which a runner never makes."""
    if start_openmp := getattr(library, "omp_get_max_threads", None):
        start_openmp()
    with contextlib.suppress(OSError):
        os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}")


class Server:
    def __init__(self, fd: int) -> None:
        self.channel = socket.socket(fileno=fd)
        self.libc = ctypes.CDLL(None)
        self.libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
        self.runtime: Any = None  # of an instrumented build
        self.limits: Message = {}
        self.seconds_awake = 0.0  # time spent suspended must not count against a kernel
        self.awake_at_start = self.cpu_at_start = 0.0
        self.uploads: list[tuple[Any, ...]] = []

    def send(self, message: Message) -> None:
        self.channel.sendall(json.dumps(message).encode() + b"\n")

    def watch(self) -> None:
        """Runs beside the kernel, which has released the interpreter's lock."""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        parent, last = os.getppid(), time.monotonic()
        while os.getppid() == parent:
            now = time.monotonic()
            self.seconds_awake += min(now - last, _LONGEST_POLL_SECONDS)
            limits, last = self.limits, now
            if limits and exceeds_memory(self.libc, limits["memory"]):
                self.send({"stop": {"kind": "memory"}})
                break
            if limits and (overrun := self.overrun(limits)) > 0:
                if overrun > _GUARD_SECONDS:  # the kernel has blocked the signal
                    self.send({"stop": {"kind": "timeout"}})
                    break
                os.kill(os.getpid(), signal.SIGALRM)  # the crash guard says where it was
            time.sleep(0.02 if limits else 0.1)
        os._exit(1)

    def overrun(self, limits: Message) -> float:
        """By the clock, or by one thread's share of the CPU time."""
        cpu = time.process_time() - self.cpu_at_start - limits["cpu_seconds"]
        clock = self.seconds_awake - self.awake_at_start - limits["seconds"]
        return float(max(clock, cpu / _CORES))

    def restart_clocks(self) -> None:
        self.awake_at_start, self.cpu_at_start = self.seconds_awake, time.process_time()

    def lock_down(self, request: Message) -> Message:
        error = ctypes.CDLL(request["library"]).attnlab_lock_down(request["uses_openmp"])
        return {"error": os.strerror(error) if error else ""}

    def load(self, request: Message) -> Message:
        ctypes.CDLL(request["guard"]).attnlab_guard_install(self.channel.fileno())
        if request["openmp"]:
            ctypes.CDLL(request["openmp"], ctypes.RTLD_GLOBAL)
        if request["runtime"]:
            self.runtime = ctypes.CDLL(request["runtime"])
            self.runtime.attnlab_runtime_install(self.channel.fileno())
            self.runtime.attnlab_runtime_call.restype = ctypes.c_char_p
        # CDLL holds the interpreter's lock while static initialisers run, which stops the watchdog.
        self.libc.dlopen(os.fsencode(request["library"]), os.RTLD_NOW)
        try:
            self.library = ctypes.CDLL(request["library"])
        except OSError as error:
            return {"stop": {"kind": "unloadable", "message": str(error)}}
        unregister_openmp(self.library)
        self.library.attnlab_describe.restype = ctypes.POINTER(ctypes.c_int * 3)
        variants = list[list[list[int]]]()
        while rows := self.library.attnlab_describe(len(variants)):
            variants.append(types := list[list[int]]())
            while rows[len(types)][0] >= 0:
                types.append(list(rows[len(types)]))
        return {"variants": variants}

    def map(self, request: Message, fd: int) -> Message:
        self.memory = mmap.mmap(fd, request["size"])
        os.close(fd)
        base = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.libc.mprotect(base, request["size"], 0)
        for start, size, writable in request["accessible"]:
            protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
            self.libc.mprotect(base + start, size, protection)
            if size <= _MOST_TOUCHED:  # so that a first call is not timed faulting its pages in
                self.memory[start : start + size : mmap.PAGESIZE]
        return {"base": base}

    def upload(self, request: Message) -> Message:
        """Gives the GPU a copy of each block. `call` brings the writable ones back."""
        text = ctypes.create_string_buffer(512)
        for host, size, writable in request["blocks"]:
            device = ctypes.c_void_p()
            if self.library.attnlab_gpu_upload(
                ctypes.byref(device), _WORD(host), _WORD(size), text
            ):
                return {"stop": {"kind": "cuda-error", "message": text.value.decode()}}
            self.uploads.append((_WORD(host), device, _WORD(size * writable)))
        return {"addresses": [device.value for _, device, _ in self.uploads]}

    def timed_call(self, arguments: tuple[Any, ...], on_gpu: bool) -> tuple[int, float]:
        if on_gpu:
            milliseconds = ctypes.c_float()
            status = self.library.attnlab_gpu_call(*arguments[:3], ctypes.byref(milliseconds))
            return status, milliseconds.value / 1000
        start = time.perf_counter()
        return self.library.attnlab_call(*arguments), time.perf_counter() - start

    def call(self, request: Message) -> Message:
        words = ctypes.create_string_buffer(bytes.fromhex(request["words"]))
        result, text = ctypes.create_string_buffer(8), ctypes.create_string_buffer(512)
        arguments = (words, result, text, request["threads"])
        reply: Message = {"seconds": [], "cpu_seconds": 0.0}
        if self.runtime:
            settings = (_WORD * len(request["settings"]))(*request["settings"])
            layouts = (_WORD * len(request["layouts"]))(*request["layouts"])
            status = ctypes.c_int()
            records = self.runtime.attnlab_runtime_call(
                self.library.attnlab_call, *arguments, ctypes.byref(status), settings, layouts
            )
            reply.update(status=status.value, records=json.loads(records))
        else:
            spent = 0.0
            while len(reply["seconds"]) < request["calls"] or spent < request["spend_seconds"]:
                self.restart_clocks()
                reply["status"], seconds = self.timed_call(arguments, request["on_gpu"])
                reply["seconds"].append(seconds)
                reply["cpu_seconds"] = time.process_time() - self.cpu_at_start
                spent += seconds
                if reply["status"] or len(reply["seconds"]) >= 10_000:
                    break
        while self.uploads and not reply["status"]:
            reply["status"] = self.library.attnlab_gpu_download(*self.uploads.pop(), text)
        self.libc.fflush(None)
        self.memory.close()
        return {**reply, "result": result.raw.hex(), "message": text.value.decode(errors="replace")}

    def attach(self, request: Message, fd: int) -> Message:
        self.journal = mmap.mmap(fd, 0)
        self.library.attnlab_attach(ctypes.byref(ctypes.c_char.from_buffer(self.journal)))
        return {}

    def receive(self) -> tuple[Message, list[int]]:
        line, fds, _, _ = socket.recv_fds(self.channel, 2**16, 2)
        while line and not line.endswith(b"\n"):
            line += self.channel.recv(2**16)
        if not line:
            os._exit(0)
        return json.loads(line), fds

    def serve_forks(self, libraries: list[str]) -> None:
        """Loads the course's own libraries, and never a kernel. Each child serves as a runner."""
        for library in libraries:
            ctypes.CDLL(library)
        child = 0
        while True:
            _, (channel, output) = self.receive()
            if child:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
            if not (child := os.fork()):
                self.channel.close()
                for stream in (1, 2):
                    os.dup2(output, stream)
                Server(channel).serve()
            os.close(channel)
            os.close(output)
            self.send({})

    def serve(self) -> None:
        threading.Thread(target=self.watch, daemon=True).start()
        while True:
            request, fds = self.receive()
            self.restart_clocks()
            self.limits = request["limits"]
            reply = getattr(self, request["do"])(request, *fds)
            self.limits = {}
            self.send(reply)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that the parent sees it for what it is
    *preloaded, fd = sys.argv[1:]
    server = Server(int(fd))
    server.serve_forks(preloaded) if preloaded else server.serve()
