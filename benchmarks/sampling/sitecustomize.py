"""With this folder on PYTHONPATH, every Python process records the CPU time that it spends in models and decoding."""

import os
import sys
import threading
import time
import traceback
from pathlib import Path

INTERVAL_SECONDS = 0.05
COUNTED = ("fairset/models/", "fairset/data/images.py", "thumbnails.py:thumbnail")
LOADING = ("importlib", "pretrained.py:load_", "tensor_files.py")


def is_counted(innermost) -> bool:
    places = " ".join(f"{f.f_code.co_filename}:{f.f_code.co_name}" for f, _ in traceback.walk_stack(innermost))
    return any(place in places for place in COUNTED) and not any(place in places for place in LOADING)


def sample(file: Path) -> None:
    last = time.process_time()
    with file.open("a", buffering=1) as log:
        while True:
            time.sleep(INTERVAL_SECONDS)
            now = time.process_time()
            if any(map(is_counted, sys._current_frames().values())):
                print(now - last, file=log)
            last = now


threading.Thread(target=sample, args=[Path(os.environ["SAMPLES"], str(os.getpid()))], daemon=True).start()
