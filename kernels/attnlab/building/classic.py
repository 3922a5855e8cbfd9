"""Makes a direct call of torch's load_inline work in the course's environment."""

import atexit
import os
import shlex
import shutil
import tempfile

from attnlab.building.toolchain import find_toolchain
from attnlab.host import search_path


def prepare_load_inline() -> str:
    """Puts ninja and the compiler where torch looks, and returns a `build_directory`.

    The folder is new each time, so it never holds the lock of a build that was killed.
    """
    from torch.utils import cpp_extension

    os.environ.update(CXX=find_toolchain().compiler, PATH=search_path())
    # torch puts this path into a shell command without quotes.
    if os.path.isdir(cpp_extension.TORCH_LIB_PATH):
        cpp_extension.TORCH_LIB_PATH = shlex.quote(cpp_extension.TORCH_LIB_PATH)
    folder = tempfile.mkdtemp(prefix="attnlab-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
