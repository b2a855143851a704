name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  packages:
    strategy:
      matrix:
        pg: [15, 16, 17, 18]
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # The packages need the C library of the system that built them, or a later one.
    container: postgres:${{ matrix.pg }}-bookworm
    steps:
      - run: apt-get update && apt-get install -y ca-certificates curl git make
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@stable
      - run: make package PG=${{ matrix.pg }}
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.pg }}-${{ matrix.runner }}
          path: target/package/*

  images:
    strategy:
      matrix:
        pg: [15, 16, 17, 18]
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: make image PG=${{ matrix.pg }} SAVE=yes
      - uses: actions/upload-artifact@v4
        with:
          name: images-${{ matrix.pg }}-${{ matrix.runner }}
          path: target/package/*

  libraries:
    runs-on: ubuntu-24.04
    container: rust:1-bookworm
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: make package-libraries
      - uses: actions/upload-artifact@v4
        with:
          name: libraries
          path: target/package/*

  release:
    needs: [packages, images, libraries]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      # Each PostgreSQL's job builds the command too, so one copy at a time must replace the last.
      - uses: actions/download-artifact@v4
        with:
          path: artifacts
      - run: mkdir files && find artifacts -type f -exec cp {} files \;
      - run: gh release create "$GITHUB_REF_NAME" files/* --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}
