#!/usr/bin/env bash
# Unpacks Debian's Python and clang's OpenMP for Arm into a folder, for tests/platforms/test_arm.py.
# It keeps its package lists there too, and so changes nothing in the system.
set -euo pipefail
mkdir -p "${1:?Usage: $0 FOLDER}"/{lists/partial,cache/archives/partial,debs}
cd "$1"
touch status

apt=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
  -o "Dir::State::Lists=$PWD/lists" -o "Dir::State::Status=$PWD/status" -o "Dir::Cache=$PWD/cache")
apt-get "${apt[@]}" update
python=$(apt-cache "${apt[@]}" depends python3-minimal | grep -o 'python3\.[0-9]*' | head -n 1)
(cd debs && apt-get "${apt[@]}" download "$python-minimal" "lib$python"-{minimal,stdlib} \
  libffi8 libexpat1 zlib1g libomp5-19)
for package in debs/*.deb; do dpkg-deb --extract "$package" .; done
ln -sf "$python" usr/bin/python3
rm -r lists cache debs status
