"""`kbuild report`, as a real browser shows it."""

import html
import json
import re
import subprocess
from pathlib import Path

import pytest
from support.browser import chromium
from support.manifests import PEAKS, manifest, saved, variant
from support.projects import DOUBLE, need

from kbuild.cli.main import main
from kbuild.report import charts, page
from kbuild.report.builds import Build

HOSTILE = '</pre></title><script>document.title = "ran"</script><img src=x onerror=alert(1)>" & é'
OBSERVER = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((node) => node.textContent.trim());
const inside = (node) => {
  const box = node.getBoundingClientRect(), frame = node.closest("svg").getBoundingClientRect();
  return box.left >= frame.left && box.right <= frame.right &&
    box.top >= frame.top && box.bottom <= frame.bottom;
};
document.querySelector("button.name")?.click();
document.body.textContent = JSON.stringify({
  title: document.title,
  fetching: all("script, img, link, iframe, [src]").length - 1,
  deadLinks: all("a").filter((a) => !document.getElementById(a.getAttribute("href").slice(1))).length,
  overflows: document.documentElement.scrollWidth > innerWidth,
  background: getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number),
  charts: all("svg.chart").map((svg) => [svg.ariaLabel, svg.querySelectorAll("circle").length]),
  strays: all("svg.chart *:is(text, circle, polyline)").filter((node) => !inside(node)).length,
  variants: texts(".variants .name"),
  winners: texts("#winners tbody td"),
  reasons: texts("details pre"),
  opened: texts(":popover-open pre"),
});
</script>"""


def in_browser(tmp_path, text, *flags):
    """What the page holds. Its policy is removed, so a script that slipped through would run."""
    open_text, policies = re.subn(r'<meta http-equiv="Content-Security-Policy"[^>]*>', "", text)
    assert policies == 1
    path = tmp_path / "observed.html"
    path.write_text(open_text + OBSERVER, encoding="utf-8")
    command = [*chromium(tmp_path / "profile"), "--disable-gpu", *flags, "--dump-dom", path.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


def test_two_devices_show_side_by_side_in_a_narrow_dark_window(tmp_path):
    failed = variant("k_bad", status="failed", reason=HOSTILE)
    first = manifest(failed, variant("k_slow", 300), variant("k_fast", 20))
    second = manifest(failed, variant("k_slow", 40), variant("k_fast", 50), device=HOSTILE)
    text = page.render(Build(Path("<b>"), first.kernels, (first, second)))
    seen = in_browser(tmp_path, text, "--window-size=500,800", "--force-dark-mode")
    assert (seen["title"], seen["fetching"], seen["reasons"]) == ("<b> · kbuild report", 0, [HOSTILE] * 2)
    assert seen["variants"] == ["k_fast", "k_slow", "k_bad", "k_slow", "k_fast", "k_bad"]
    assert seen["winners"] == ["k", "f32", "8 MiB", "20.0", "419", "50%", "8 MiB", "40.0", "210", "50%"]
    assert seen["charts"] == [["Roofline", 1], ["Memory curve", 1]] * 2
    assert (seen["strays"], seen["deadLinks"], seen["overflows"]) == (0, 0, False)
    assert max(seen["background"]) < 64


def test_a_real_build_shows_its_failure_and_opens_its_source(project):
    need("cpu")
    project.write("double.yaml", DOUBLE + "flops: n\n")
    project.write("wrong.yaml", "name: wrong\nargs:\n  x: out f32[n]\n  n: i32\nsource: wrong.c\n")
    project.write("wrong.c", f"// {HOSTILE}\n#error <b>no</b>\nvoid wrong(float *x, int n) {{}}\n")
    project.build(status=1)
    project.kbuild("report", "-B", "build", "-o", "report.html")
    seen = in_browser(project.root, (project.root / "report.html").read_text(), "--window-size=1300,900")
    assert seen["charts"] == [["Roofline", 1], ["Memory curve", 1]]
    assert "<b>no</b>" in seen["reasons"][0]
    assert HOSTILE in seen["opened"][0]
    assert (seen["fetching"], seen["strays"], seen["overflows"]) == (0, 0, False)
    assert min(seen["background"]) > 192


def test_a_kernel_at_the_memory_peak_lies_on_the_roof():
    at_peak = manifest(variant("k_a", (8 << 20) / 1000e3))
    chart = charts.roofline(at_peak, PEAKS, {"k": 0})
    (x, y), ((left, low), (right, high), _) = chart.dots[0].at, chart.lines[0].points
    assert y == pytest.approx(low + (x - left) / (right - left) * (high - low), abs=0.3)


def test_a_manifest_with_no_peaks_and_no_times_still_gives_a_page(tmp_path):
    path = saved(tmp_path / "m.json", manifest(variant("k_a", status="built"), peaks=None))
    assert main(["report", "-B", path, "-o", str(tmp_path / "r.html")]) == 0
    assert "k_a" in (tmp_path / "r.html").read_text()


def test_no_file_outside_the_build_folder_reaches_the_page(tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "other.txt").write_text("not for the page")
    found = manifest(variant("k_a", source="../other.txt"))
    assert "not for the page" not in page.render(Build(tmp_path / "build", found.kernels, (found,)))
