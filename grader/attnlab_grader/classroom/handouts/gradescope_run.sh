#!/usr/bin/env bash
# Gradescope copies this to /autograder, beside source/, submission/ and results/.
set -euo pipefail
cd "$(dirname "$0")"

python=/opt/attnlab/bin/python
[ -x "$python" ] || python=python3
ATTNLAB_CACHE=$(mktemp -d)
trap 'rm -rf "$ATTNLAB_CACHE"' EXIT
chmod 755 "$ATTNLAB_CACHE"
export ATTNLAB_CACHE PYTHONPATH=$PWD/source/lib
"$python" -P -m attnlab_grader.classroom.handouts.gradescope_main "$PWD"
