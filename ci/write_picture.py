"""Write the README's two pictures and its sample verdict, all from one run of the demo.

Run ci/demo first, on a quiet machine, and give its folder if that is not the default. It needs Chromium.
"""

import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parent.parent
COMPARE = ("compare", "HEAD~2", "HEAD~1")  # the demo's first red commit
WIDTH = 1180
COLUMNS = "110"


def perfwatch(demo: Path, *arguments: str | Path, expect: int = 0) -> str:
    command = [sys.executable, "-m", "perfwatch", *arguments]
    env = os.environ | {"COLUMNS": COLUMNS}
    done = subprocess.run(command, cwd=demo, env=env, stdout=subprocess.PIPE, encoding="utf-8")
    if done.returncode != expect:
        sys.exit(f"`perfwatch {arguments[0]}` exited {done.returncode} in {demo}. Run ci/demo again.")
    return done.stdout


def screenshot(path: Path) -> bytes:
    """The page down to its table of layers."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 900}, offline=True)
        page.goto(path.as_uri())
        height = page.locator(".listing").evaluate("table => table.offsetTop")
        return page.screenshot(full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})


def save_picture(content: bytes, name: str) -> None:
    picture = Image.open(io.BytesIO(content))
    picture.quantize(method=Image.Quantize.FASTOCTREE).save(ROOT / "docs" / name, optimize=True)


def write_sample(verdict: str) -> None:
    readme = ROOT / "README.md"
    sample = f"```text\n$ perfwatch {' '.join(COMPARE)}\n{verdict}```"
    old = re.compile(r"```text\n\$ perfwatch compare.*?```", re.DOTALL)
    readme.write_text(old.sub(lambda found: sample, readme.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    demo = Path(sys.argv[1] if sys.argv[1:] else ROOT / "perfwatch-demo").resolve()
    with tempfile.TemporaryDirectory() as scratch:
        page = Path(scratch) / "comparison.html"
        perfwatch(demo, *COMPARE, "--html", page, expect=1)
        save_picture(screenshot(page), "comparison.png")
    save_picture((demo / "trend.png").read_bytes(), "demo-trend.png")
    write_sample(perfwatch(demo, *COMPARE, expect=1))
