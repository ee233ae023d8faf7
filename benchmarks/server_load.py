"""32 clients for a minute, a tenth of their uploads broken, against captioning in a batch."""

import itertools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
from timing import full_size_photos, seconds

import capsight

CLIENTS, SECONDS = 32, 60
photos, captioner = full_size_photos(), capsight.load("quick")
expected = [result.caption for result in captioner.caption(photos)]
batch_rate = len(photos) / seconds(lambda: captioner.caption(photos))

command = [sys.executable, "-m", "capsight", "serve", "--port", "0", "--model", "quick"]
server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
address = next(line for line in server.stderr if line.startswith("Serving on")).split()[-1]
numbers, memory, http = itertools.count(), [], httpx.Client(timeout=60)


def client(_):
    """Each answer, as whether its photo was whole and whether it was right."""
    answers = []
    while time.perf_counter() < began + SECONDS:
        number = next(numbers)
        whole, place = bool(number % 10), number % len(photos)
        content = photos[place].read_bytes()[: None if whole else 2000]
        answer = http.post(f"{address}/caption", files={"file": content})
        right = answer.json().get("caption") == expected[place] if whole else answer.is_client_error
        answers.append((whole, right))
        memory.append(psutil.Process(server.pid).memory_info().rss / 1e6)
    return answers


try:
    http.get(f"{address}/health")
    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        whole, right = zip(*itertools.chain(*pool.map(client, range(CLIENTS))), strict=True)
    rate = sum(whole) / (time.perf_counter() - began)
finally:
    server.terminate()
print(f"{len(right)} answers, {right.count(False)} wrong")
print(f"{rate:.1f} photos a second against {batch_rate:.1f} in a batch, {rate / batch_rate:.0%}")
print(f"memory: {memory[len(memory) // 4]:.0f} MB after a quarter, {memory[-1]:.0f} MB at the end")
