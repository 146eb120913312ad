name: Nightly corpus

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly-corpus

jobs:
  corpus:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - channel: stable
            torch: torch --index-url https://download.pytorch.org/whl/cpu
          - channel: nightly
            torch: --pre torch --index-url https://download.pytorch.org/whl/nightly/cpu
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: |
          pip install ${{ matrix.torch }}
          pip install . -r corpus/requirements.txt
      - name: Restore the history
        uses: actions/cache/restore@v5
        with:
          path: corpus-results/history.json
          key: history-${{ matrix.channel }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: history-${{ matrix.channel }}-
      - name: Reduce
        run: reduce-corpus corpus --budget 3600
      - name: Keep the history
        if: ${{ !cancelled() }}
        uses: actions/cache/save@v5
        with:
          path: corpus-results/history.json
          key: history-${{ matrix.channel }}-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Publish the summary
        if: ${{ !cancelled() }}
        run: cat corpus-results/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Publish the results
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: corpus-${{ matrix.channel }}
          path: corpus-results
