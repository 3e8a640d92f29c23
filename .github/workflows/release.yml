# Builds, signs and publishes a release. docs/development.md lists the repository's settings that it reads.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: x86_64, runner: ubuntu-24.04}
          - {arch: aarch64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: diff <(echo "$GITHUB_REF_NAME") <(echo "v$(scripts/version)")
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make dist
      - name: Keep one copy of what both machines make
        run: rm target/dist/SHA256SUMS ${{ matrix.arch != 'x86_64' && 'target/dist/*.tgz' || '' }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: target/dist/
          if-no-files-found: error

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      id-token: write
      attestations: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum tidegate* >SHA256SUMS
      - uses: actions/attest-build-provenance@v3
        with:
          subject-path: |
            tidegate*
            SHA256SUMS
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: >-
          gh release create "$GITHUB_REF_NAME" tidegate* SHA256SUMS --verify-tag --notes "See CHANGELOG.md."
          --prerelease=${{ contains(github.ref_name, '-') }}

  image:
    if: vars.IMAGE != ''
    needs: release
    runs-on: ubuntu-24.04
    permissions:
      id-token: write
      attestations: write
    env:
      IMAGE: ${{ vars.IMAGE }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Push one image for both architectures
        id: push
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          version=${GITHUB_REF_NAME#v}
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          for arch in x86_64 aarch64; do
            docker load --input "tidegate-image-$version-$arch.tar.gz"
            docker tag "tidegate:$version" "$IMAGE:$version-$arch"
            docker push "$IMAGE:$version-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE:$version" "$IMAGE:$version"-{x86_64,aarch64}
          digest=$(docker buildx imagetools inspect "$IMAGE:$version" --format '{{json .Manifest}}' | jq -r .digest)
          echo "digest=$digest" >>"$GITHUB_OUTPUT"
      - uses: actions/attest-build-provenance@v3
        with:
          subject-name: ${{ vars.IMAGE }}
          subject-digest: ${{ steps.push.outputs.digest }}
          push-to-registry: true

  wheels:
    if: vars.PUBLISH_WHEELS == 'true'
    needs: release
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: mkdir dist && mv ./*.whl dist
      - uses: pypa/gh-action-pypi-publish@release/v1
