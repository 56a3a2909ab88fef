"""A replay's result beside its peers, in words and in three files."""

from foresail.pipeline.report.files import write_report
from foresail.pipeline.report.findings import Report

__all__ = ["Report", "write_report"]
