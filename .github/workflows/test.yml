name: Test

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      REQUIRE_CONFINEMENT: landlock,overlays
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          # The last is the default. The other is a target for --python.
          python-version: |
            3.13
            3.11
      # Ubuntu blocks user namespaces. The tests switch them off themselves, to run in both modes.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test-all
