# Several GPUs, one verdict and one comment. Copy it to .github/workflows/perfwatch.yml, and replace
# OWNER/REPO@000… with perfwatch's repository and commit. Make "Gate" the required check.
name: perfwatch

on:
  push:
    branches: [main]
  pull_request:
  merge_group:
  workflow_dispatch:

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  measure:
    name: Measure on ${{ matrix.gpu }}
    # Skips forks, which leaves their gate unjudged. See docs/self-hosted-runners.md.
    if: >-
      github.event_name != 'pull_request' ||
      github.event.pull_request.head.repo.full_name == github.repository
    strategy:
      fail-fast: false
      matrix:
        gpu: [a100, l4] # your runners' labels
    runs-on: [self-hosted, "${{ matrix.gpu }}"]
    timeout-minutes: 120
    permissions:
      contents: read # a GPU runner never holds a token that can write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/REPO@0000000000000000000000000000000000000000
        with:
          mode: measure

  # Without always(), a dead leg would skip this job, and GitHub counts a skipped check as passed.
  gate:
    name: Gate
    needs: measure
    if: always() && (github.event_name == 'pull_request' || github.event_name == 'merge_group')
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      pull-requests: write # for the comment
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/REPO@0000000000000000000000000000000000000000
        with:
          mode: gather
          needs: ${{ toJSON(needs) }}

  record:
    name: Record
    needs: measure
    if: always() && github.event_name != 'pull_request' && github.event_name != 'merge_group'
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: write # for the history's branch
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/REPO@0000000000000000000000000000000000000000
        with:
          mode: gather
          needs: ${{ toJSON(needs) }}
