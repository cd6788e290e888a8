import sys

import psutil

from benchmarks.accelerator import wait_or_kill

_WITH_A_CHILD = """
import subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], start_new_session=True)
print(child.pid, flush=True)
child.wait()
"""


def test_a_time_out_leaves_no_process_behind():
    process = psutil.Popen([sys.executable, "-c", _WITH_A_CHILD], stdout=-1)
    child = psutil.Process(int(process.stdout.readline()))
    assert wait_or_kill(process, 0.1) is None
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    assert wait_or_kill(psutil.Popen([sys.executable, "-c", "raise SystemExit(3)"]), 60) == 3
