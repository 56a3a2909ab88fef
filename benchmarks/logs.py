"""What `foresail read` takes for a large access log. Give the number of lines, or none for 10 M."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

START_S = 1_767_225_600
AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
NGINX = '192.0.2.7 - - [{0} +0000] "GET /item/{1} HTTP/1.1" 200 512 "-" "' + AGENT + '"\n'
HAPROXY = (
    "Jan  1 00:00:00 lb haproxy[7]: 192.0.2.7:40000 [{0}.250] web app/a 0/0/1/4/5 200 512 "
    '- - ---- 1/1/0/0/0 0/0 "GET /item/{1} HTTP/1.1"\n'
)
# A quiet log is the harder case: every line has a time of its own.
CASES = {"nginx, 1 req/s": (NGINX, 1), "HAProxy, 100 req/s": (HAPROXY, 100)}


def write_log(path: Path, line: str, rps: int, lines: int) -> None:
    with path.open("w") as log:
        for second in range(lines // rps):
            clock = time.strftime("%d/%b/%Y:%H:%M:%S", time.gmtime(START_S + second))
            log.writelines(line.format(clock, second + item) for item in range(rps))


def measure(name: str, lines: int, folder: Path) -> None:
    line, rps = CASES[name]
    log, series = folder / "access.log", folder / "series.csv"
    write_log(log, line, rps, lines)
    began = time.perf_counter()
    with series.open("w") as out:
        reader = subprocess.Popen([sys.executable, "-m", "foresail", "read", log], stdout=out)
        _, status, used = os.wait4(reader.pid, 0)
    wall_s = time.perf_counter() - began
    rates = [float(row.split(",")[1]) for row in series.read_text().splitlines()[1:]]
    assert (status, rates) == (0, [rps] * (lines // rps // 60))
    print(
        f"{name}: {lines:,} lines, {log.stat().st_size / 1e9:.1f} GB, in {wall_s:.0f} s "
        f"({used.ru_utime + used.ru_stime:.0f} s of CPU) and {used.ru_maxrss * 1024 / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for case in CASES:
            measure(case, int(sys.argv[1]) if sys.argv[1:] else 10_000_000, Path(scratch))
