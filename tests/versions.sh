#!/bin/sh
# Run tests/versions.py on the oldest and the newest releases that we claim. conda-forge has CPU builds of both.
set -eu
cd "$(dirname "$0")/.."
home=${VERSIONS_HOME:-.venv/versions}
status=0
for wanted in "oldest python=3.10 pytorch=2.0.*=cpu* numpy<2" "newest python=3.14 pytorch=*=cpu* numpy"; do
    set -f
    set -- $wanted
    folder=$home/$1
    shift
    if [ ! -e "$folder/installed" ]; then
        micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "$@" pip
        "$folder/bin/python" -m pip install --quiet -e . pytest hypothesis
        touch "$folder/installed"
    fi
    "$folder/bin/python" -c 'import sys, torch; print("Python", sys.version.split()[0], "torch", torch.__version__)'
    "$folder/bin/python" -m pytest -q tests/versions.py || status=1
done
exit $status
