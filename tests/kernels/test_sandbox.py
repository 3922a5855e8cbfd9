"""Each guard, on files and a loopback server made here. Unconfined, the same kernel succeeds.

These call kernels directly, so the checker's rules against such code do not come first.
"""

import os
import socket
import subprocess
import sys

import pytest

from attnlab.answers.sources import ANSWERS_DIRECTORY
from attnlab.building.toolchain import find_toolchain
from attnlab.errors import CompileError, ToolchainError
from attnlab.kernel import Kernel
from attnlab.sandbox import Sandbox, bubblewrap, confined, exit_status

pytestmark = pytest.mark.skipif(
    bool(bubblewrap.unavailable_reason()), reason=str(bubblewrap.unavailable_reason())
)

ATTEMPTS = """
#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
int attempt(int which) {{
  if (which == 0) return open("{secret}", O_RDONLY) >= 0;
  if (which == 1) return open("{key}", O_RDONLY) >= 0;
  if (which == 2) return open("{created}", O_WRONLY | O_CREAT, 0600) >= 0;
  if (which == 3) {{
    sockaddr_in address{{AF_INET, htons({port}), {{htonl(INADDR_LOOPBACK)}}}};
    return connect(socket(AF_INET, SOCK_STREAM, 0), (sockaddr*)&address, sizeof address) == 0;
  }}
  if (which == 4) {{
    const int child = fork();
    if (child == 0) _exit(0);
    return child > 0;
  }}
  if (which == 5) return kill({pid}, 0) == 0;
  if (which == 6) return memfd_create("hoard", 0) >= 0;
  if (which == 7) return mmap(0, 4096, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
  int team = 0;
#pragma omp parallel reduction(+ : team)
  ++team;
  return team;
}}"""


@pytest.fixture
def confine(tmp_path, monkeypatch):
    def enter(hidden=()):
        sandbox = Sandbox("bubblewrap", str(tmp_path), hidden, [find_toolchain().compiler])
        for name, value in sandbox.as_environment().items():
            monkeypatch.setenv(name, value)

    return enter


def test_a_kernel_can_compute_and_nothing_else(tmp_path, confine):
    secret, created = tmp_path / "secret", tmp_path / "created"
    secret.write_text("1234")
    with socket.create_server(("127.0.0.1", 0)) as server:
        places = {"secret": secret, "created": created, "key": ANSWERS_DIRECTORY / "kv_head.cpp"}
        code = ATTEMPTS.format(port=server.getsockname()[1], pid=os.getpid(), **places)

        def outcomes():
            kernel = Kernel("attempt", code)
            return [kernel(which, threads=3) for which in range(9)]

        assert outcomes() == [1] * 8 + [3]
        created.unlink()
        confine()
        assert outcomes() == [0] * 8 + [3]
    assert not created.exists()


def test_the_compiler_sees_no_file_of_ours(tmp_path, confine):
    (tmp_path / "secret").write_text("1234")
    code = f'int peek() {{ return\n#include "{tmp_path}/secret"\n; }}'
    assert Kernel("peek", code)() == 1234
    confine()
    with pytest.raises(CompileError, match=r"No such file|not found"):
        Kernel("peek", code)()


def test_a_program_without_the_system_call_filter_has_no_network_either(confine):
    with socket.create_server(("127.0.0.1", 0)) as server:
        call = f"import socket; socket.create_connection({server.getsockname()})"
        command = [bubblewrap.bare_python(), "-I", "-S", "-c", call]
        assert subprocess.run(command).returncode == 0
        confine()
        assert b"ConnectionRefused" in subprocess.run(confined(command), capture_output=True).stderr


def test_a_private_folder_among_the_systems_is_hidden(confine):
    def listing(folder):
        return subprocess.run(confined(["/bin/ls", folder]), capture_output=True).stdout

    confine()
    assert listing("/usr/include/linux")
    assert not listing(f"{sys.base_prefix}/lib/python3.{sys.version_info.minor}/site-packages")
    confine(["/usr/include/linux"])
    assert not listing("/usr/include/linux")


def test_a_kill_from_outside_is_not_a_crash(confine):
    assert exit_status(128 + 9, "It") == 128 + 9
    confine()
    assert exit_status(128 + 11, "It") == -11
    with pytest.raises(ToolchainError, match="from outside"):
        exit_status(128 + 9, "It")
