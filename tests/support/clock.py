"""A server's wall clock that a test can step."""

import struct
import subprocess
from pathlib import Path

from harness import wait_until


class Clock:
    """Start the server with `env=clock.env`."""

    def __init__(self, directory):
        library, self._file = directory / "clock.so", directory / "offset"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-O1", "-o", library, source], check=True)
        self._file.write_bytes(bytes(8))
        self._offset = 0
        self.env = {"LD_PRELOAD": str(library), "CLOCK_OFFSET_FILE": str(self._file)}

    def step(self, r, seconds):
        """Valkey reads the wall clock only now and then, so this waits until the server has."""
        goal = r.now() + seconds * 1000
        self._offset += seconds
        with self._file.open("r+b") as file:
            file.write(struct.pack("q", self._offset))
        wait_until(lambda: abs(r.now() - goal) < abs(seconds) * 500, what="the clock to step")
