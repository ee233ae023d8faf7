class Remembering:
    """Stands for a part of a captioner, and runs its costly `method` once for each image."""

    def __init__(self, part, method):
        self._part, self._method, self._results = part, method, {}

    def __getattr__(self, name):
        return self._once if name == self._method else getattr(self._part, name)

    def _once(self, image):
        if (key := (image.size, hash(image.tobytes()))) not in self._results:
            self._results[key] = getattr(self._part, self._method)(image)
        return self._results[key]
