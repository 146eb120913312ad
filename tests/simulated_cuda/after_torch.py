"""Import a module as soon as the program has imported torch."""

import importlib
import importlib.machinery
import sys


def load(name):
    class Finder:
        def find_spec(self, wanted, path=None, target=None):
            if wanted != "torch":
                return None
            spec = importlib.machinery.PathFinder.find_spec("torch")
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (run(module), importlib.import_module(name))
            return spec

    sys.meta_path.insert(0, Finder())
