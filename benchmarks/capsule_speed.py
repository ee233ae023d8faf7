"""`CapsuleNetwork` against its textbook form: a training step, inference, and memory."""

import torch
from timing import interleaved
from torch.profiler import ProfilerActivity, profile

from capsight import CapsuleNetwork
from capsight.nn.routing import route_votes
from capsight.runtime.devices import compute_dtype


class Textbook(CapsuleNetwork):
    """Direct convolution, votes by a broadcast product, no gradient in the early iterations."""

    def forward(self, x):
        capsules = self.primary_caps(self.conv1(x).relu())
        votes = (self.digit_caps.W @ capsules[:, :, None, :, None]).squeeze(-1)
        return route_votes(votes, iterations=3, full_gradient=False)[0]


images, targets = torch.rand(128, 1, 28, 28), torch.eye(10)[torch.randint(10, (128,))]


def training_step(model, mixed=False):
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step():
        with torch.autocast("cpu", enabled=mixed):
            loss, _, _ = model.loss(images, model(images), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def peak_megabytes(job):
    """The most that torch holds during the job, above what it held before."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        job()
    events = [e for e in recorded.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = torch.tensor([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())])
    return int(changes.cumsum(0).max()) / 1e6


def report(title, figures, unit):
    base = figures.pop("textbook")
    for name, figure in figures.items():
        print(f"{title}, {name}: {figure:.1f} {unit} against {base:.1f}, {base / figure:.1f}x")


def inference(model, batch, mixed=False):
    return torch.autocast("cpu", enabled=mixed)(torch.no_grad()(lambda: model(images[:batch])))


def rivals(make, *arguments):
    jobs = {"textbook": make(Textbook(fast=False), *arguments)}
    jobs["float32"] = make(CapsuleNetwork(), *arguments)
    if compute_dtype(torch.device("cpu")) == torch.bfloat16:
        jobs["bfloat16"] = make(CapsuleNetwork(), *arguments, mixed=True)
    return jobs


steps = rivals(training_step)
report("training step", {name: 1000 * t for name, t in interleaved(steps).items()}, "ms")
report("extra memory", {name: peak_megabytes(step) for name, step in steps.items()}, "MB")
for batch, rounds in ((1, 100), (128, 5)):
    times = interleaved(rivals(inference, batch), rounds)
    report(f"inference, batch {batch}", {name: 1000 * t for name, t in times.items()}, "ms")
