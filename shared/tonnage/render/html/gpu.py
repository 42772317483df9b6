"""A scan as one self-contained page."""

from tonnage.model.gpu_report import GpuReport
from tonnage.render import gpu_wording
from tonnage.render.html.pages import render_page


def render_gpu_page(report: GpuReport, cluster: str | None) -> bytes:
    return render_page("gpu.html", report=report, cluster=cluster, words=gpu_wording)
