#!/usr/bin/env bash
# Rebuilds the built-in digit classifier.
# usage: recipes/digits.sh MNIST_FOLDER WORK_FOLDER
set -euo pipefail

capsight capsules train "$1" --out "$2" --preset compact --all-images --epochs 20 --resume
cp "$2/config.json" "$2/model.safetensors" "$(dirname "$0")/../src/capsight/built_in/digits/"
