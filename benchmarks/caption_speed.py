"""The quick model against SmolVLM-256M at its fastest, and one photo from a cold process."""

import os
import subprocess
import sys
import tempfile
from unittest import mock

from timing import full_size_photos, interleaved, measured, transformers_job

import capsight

photos, PEER_PHOTOS = full_size_photos(), 16
PEER, PROMPT = "HuggingFaceTB/SmolVLM-256M-Instruct", "Describe this image in one short sentence."
ONE_PHOTO = "caption", "--model", "quick", photos[0]


def importing():
    subprocess.run([sys.executable, "-c", "import torch, transformers"], check=True)


# These come first: a child's peak memory starts from its parent's.
cold = interleaved({"ours": lambda: measured(*ONE_PHOTO), "imports": importing}, rounds=3)
print(f"one photo, cold: {cold['ours']:.2f} s, {cold['ours'] / cold['imports']:.2f}x the imports")
print(f"peak memory: {measured(*ONE_PHOTO, *photos)[1]:.0f} MB")
with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, CAPSIGHT_CACHE=empty):
    taken, peak = measured(*ONE_PHOTO)
print(f"the first run: {taken:.1f} s, {taken / cold['imports']:.1f}x the imports, {peak:.0f} MB")


def our_job(speed):
    captioner = capsight.load("quick", speed=speed)
    return lambda: captioner.caption(photos)


jobs = {"peer": transformers_job(PEER, PROMPT, 16, photos[:PEER_PHOTOS])}
jobs |= {speed: our_job(speed) for speed in ("normal", "fast")}
times = interleaved(jobs, rounds=2)
peer = PEER_PHOTOS / times.pop("peer")
for speed, taken in times.items():
    rate = len(photos) / taken
    print(f"{speed}: {rate:.1f} photos a second against {peer:.2f}, {rate / peer:.1f}x")
