"""Usage: python -m examples.tutorial.crowd URL. Thirty callers read it for five seconds."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urljoin
from urllib.request import urlopen

CALLERS, SECONDS = 30, 5


def get(url: str) -> bytes:
    with urlopen(url, timeout=30) as response:
        return bytes(response.read())


def keep_reading(url: str, until: float) -> int:
    requests = 0
    while time.monotonic() < until:
        get(url)
        requests += 1
        time.sleep(0.05)
    return requests


def main(url: str) -> None:
    counter = urljoin(url, "/queries")
    before, until = int(get(counter)), time.monotonic() + SECONDS
    with ThreadPoolExecutor(CALLERS) as pool:
        requests = sum(pool.map(keep_reading, [url] * CALLERS, [until] * CALLERS))
    print(f"{requests} requests, {int(get(counter)) - before} queries")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
