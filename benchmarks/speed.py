"""Time every feature beside its rival, in one run: `python benchmarks/speed.py [SECTION ...]`. Needs numba."""

import sys
import warnings
from importlib import import_module

SECTIONS = {
    "signal-sampler": "sampler_speed.sampler",
    "distance-sampler": "distance_speed.sampler",
    "pairs": "distance_speed.kernel",
    "predict": "prediction_speed.predict",
    "cold": "sampler_speed.cold",
    "features": "features.features",
    "predict-memory": "prediction_speed.memory",
    "distance-memory": "distance_speed.memory",
    "signal-memory": "sampler_speed.memory",
    "distance-precision": "distance_speed.precision",
    "signal-precision": "sampler_speed.precision",
    "accelerator": "accelerator.accelerator",
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(SECTIONS):
        sys.exit(f"The sections are: {' '.join(SECTIONS)}")
    warnings.simplefilter("ignore")
    for section in sys.argv[1:] or SECTIONS:
        print(f"\n== {section}", flush=True)
        module, function = SECTIONS[section].split(".")
        getattr(import_module(module), function)()
