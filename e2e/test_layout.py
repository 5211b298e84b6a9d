"""The tree is as docs/architecture.md says, and the docs' links lead somewhere."""

import re
from pathlib import Path

from harness.process import ROOT, run

FILES = [Path(name) for name in run("git", "-C", ROOT, "ls-files").stdout.splitlines()]
LIBRARIES, _, OTHERS = (
    (ROOT / "docs/architecture.md").read_text().partition("The rest is not built")
)


def directories(text):
    return re.findall(r"`([a-z0-9/]+)/`", "".join(re.findall(r"^\| (`[^|]*)\|", text, re.M)))


def library_of(path):
    return str(path.parent).removesuffix("/testing")


def test_every_directory_is_described():
    described = directories(LIBRARIES)
    inside = [
        f
        for f in FILES
        if len(f.parts) > 1 and f.parts[0] not in (".ci", "docs", *directories(OTHERS))
    ]
    assert set(map(library_of, inside)) == set(described)
    assert all((ROOT / directory).is_dir() for directory in directories(OTHERS))


def test_includes_run_one_way():
    order = directories(LIBRARIES)
    wrong = []
    for file in (f for f in FILES if f.suffix in (".h", ".cc") and library_of(f) in order):
        for included in re.findall(r'^#include "(.*)"', (ROOT / file).read_text(), re.M):
            own, other = library_of(file), library_of(Path(included))
            if other not in order:
                continue
            apart = own.startswith(("csi", "cli/")) and other.startswith(("cache", "fuse/s"))
            if apart or order.index(other) > order.index(own):
                wrong.append(f"{file}: {included}")
    assert wrong == []


def test_every_link_in_the_docs_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    broken = []
    for page in (ROOT / file for file in FILES if file.suffix == ".md"):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
