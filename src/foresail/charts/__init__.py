"""A zoomable timeline that a page can carry inline. uplot/ is Leon Sorokin's uPlot, unchanged."""

from importlib.resources import files


def script() -> str:
    notice = f"/* uPlot\n{_read('uplot/LICENSE')}*/"
    return "\n".join([notice, _read("uplot/uPlot.iife.min.js"), _read("timeline.js")])


def style() -> str:
    return _read("uplot/uPlot.min.css")


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
