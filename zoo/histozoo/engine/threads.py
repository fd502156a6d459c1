"""Hold the libraries' own pools to `hardware.cores()`. They know nothing of quotas, or of Slurm."""

import os
import sys
from functools import cache

from histozoo.engine import hardware

# Read by PyTorch, pyarrow and scikit-learn's loops; by the BLAS libraries; and by joblib for n_jobs=-1.
VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT")


@cache
def limit_threads() -> None:
    """It only ever lowers a count, and does nothing where the whole machine is allowed."""
    if (cores := hardware.cores()) >= (os.cpu_count() or 1):
        return
    from threadpoolctl import ThreadpoolController

    for name in VARIABLES:
        if not 0 < hardware.whole_variable(name) <= cores:
            os.environ[name] = str(cores)
    # What is loaded already has read its variable.
    for library in ThreadpoolController().lib_controllers:
        library.set_num_threads(min(library.num_threads or cores, cores))
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(min(torch.get_num_threads(), cores))
    if arrow := sys.modules.get("pyarrow"):
        arrow.set_cpu_count(min(arrow.cpu_count(), cores))
