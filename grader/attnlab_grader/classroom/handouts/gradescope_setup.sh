#!/usr/bin/env bash
# Gradescope runs this once, as root, when it builds the image. Its own harness needs the system's
# python3, so that is left alone.
set -euo pipefail

python=python3
python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || python=python3.11
apt-get update -q
DEBIAN_FRONTEND=noninteractive apt-get install -y -q g++ bubblewrap util-linux "$python-venv"
"/usr/bin/$python" -m venv /opt/attnlab
/opt/attnlab/bin/python -m pip install "numpy>=1.26" psutil pygments tree-sitter tree-sitter-cuda
# Some of a CUDA assignment's marks come from nvcc, which needs no GPU.
/opt/attnlab/bin/python -m pip install "cuda-toolkit[nvcc,cudart,cccl]==13.0.*"
