"""With this folder on PYTHONPATH, the wall clock is ahead by the seconds in the file SANDBOX_CLOCK_FILE."""

import ctypes
import gc
import os
import time
from datetime import datetime
from pathlib import Path

_real_time = time.time
_file = Path(os.environ["SANDBOX_CLOCK_FILE"])


def _stepped_time() -> float:
    return _real_time() + float(_file.read_text())


time.time = _stepped_time
# datetime is written in C, so its methods can be replaced only in the dictionary behind its read-only __dict__.
gc.get_referents(datetime.__dict__)[0]["now"] = classmethod(lambda cls, tz=None: cls.fromtimestamp(_stepped_time(), tz))
ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime))
