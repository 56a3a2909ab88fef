"""Addresses written as HOST:PORT."""

import re

Address = tuple[str, int]


def parse(text: str) -> Address:
    match = re.fullmatch(r"([\w.-]+):(\d+)", text)
    if not match or int(match[2]) > 65535:
        raise ValueError("write a host and a port, such as 127.0.0.1:9470")
    return match[1], int(match[2])


def is_loopback(address: Address) -> bool:
    return bool(re.fullmatch(r"localhost|127(\.\d+){3}", address[0]))
