"""Photos a second against SmolVLM-256M at its fastest, and one photo from a cold process."""

import subprocess
import sys

from timing import full_size_photos, interleaved, measured

import capsight

photos, PEER_PHOTOS = full_size_photos(), 16


def importing():
    subprocess.run([sys.executable, "-c", "import torch, transformers"], check=True)


# These come first: a child's peak memory starts from its parent's.
cold = interleaved({"ours": lambda: measured("caption", photos[0]), "imports": importing}, rounds=3)
print(f"one photo, cold: {cold['ours']:.2f} s, {cold['ours'] / cold['imports']:.2f}x the imports")
print(f"peak memory: {measured('caption', *photos)[1]:.0f} MB")


def peer_job():
    from capsight.cli.label import PROMPT, TEACHER
    from capsight.training.captioners.teacher import Teacher

    teacher = Teacher(TEACHER, PROMPT, max_tokens=16)
    return lambda: list(teacher.label(photos[:PEER_PHOTOS]))


def our_job(speed):
    captioner = capsight.load(speed=speed)
    return lambda: captioner.caption(photos)


jobs = {"peer": peer_job(), **{speed: our_job(speed) for speed in ("normal", "fast")}}
times = interleaved(jobs, rounds=2)
peer = PEER_PHOTOS / times.pop("peer")
for speed, taken in times.items():
    rate = len(photos) / taken
    print(f"{speed}: {rate:.1f} photos a second against {peer:.2f}, {rate / peer:.1f}x")
