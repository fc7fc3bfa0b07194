"""The manual's examples run, its links lead somewhere, and it leaves no public name or option out."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import armjit
from armjit import errors
from armjit.cli import COMMANDS, main
from armjit.graph.builders import builder_methods
from tests.manual.hub import skip_if_out_of_reach

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]}


def examples(text):
    """The page's Python blocks as one script, in which each line keeps its number."""
    lines, inside = [], False
    for line in text.splitlines():
        if line.startswith("```"):
            inside = line == "```python"
        lines.append(line if inside and line != "```python" else "")
    return "\n".join(lines)


@pytest.mark.parametrize(
    "page", [p for p, text in PAGES.items() if "```python" in text], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path):
    script = tmp_path / "examples.py"
    script.write_text(code := examples(PAGES[page]), "utf-8")
    skip_if_out_of_reach(code)
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    for shown in re.findall(r"^```output\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE):
        assert shown in done.stdout


def test_links_lead_somewhere():
    links = [(page, link) for page, text in PAGES.items() for link in re.findall(r"\]\(([\w./-]+)[#)]", text)]
    assert [f"{page.name}: {link}" for page, link in links if not (page.parent / link).exists()] == []


def anchors(text):
    """Those that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_to_sections_lead_to_headings():
    broken = [
        f"{page.name}: {name}#{anchor}"
        for page, text in PAGES.items()
        for name, anchor in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", text)
        if anchor not in anchors((page.parent / name).read_text("utf-8") if name else text)
    ]
    assert broken == []


def test_the_first_page_lists_all_others():
    unlisted = [p.name for p in DOCS.glob("*.md") if f"({p.name})" not in PAGES[DOCS / "index.md"]]
    assert unlisted == ["index.md"]


def test_the_reference_has_every_public_name():
    names = {
        name for name, value in vars(errors).items() if getattr(value, "__module__", "") == errors.__name__
    }
    for module in ("armjit", "armjit.backends", "armjit.compat", "armjit.testing", "armjit.views"):
        names |= set(importlib.import_module(module).__all__)
    kinds = (
        armjit.Model,
        armjit.Network,
        armjit.OptimizedNetwork,
        armjit.Profile,
        armjit.TensorInfo,
        type(armjit.limits),
    )
    for kind in kinds:
        names |= {name for name in [*vars(kind), *vars(kind).get("__annotations__", ())] if name[0] != "_"}
    names -= set(builder_methods())  # docs/layers.md has these
    documented = set(re.findall(r"\w+", " ".join(re.findall("`[^`]+`", PAGES[DOCS / "api.md"]))))
    assert names - documented == set()


def test_the_command_page_has_every_command():
    assert [name for name in COMMANDS if f"`{name}`" not in PAGES[DOCS / "command.md"]] == []


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "python"])  # it has none
def test_the_command_page_has_every_option(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    flags = r"--[a-z][\w-]*\w"
    offered, documented = (
        set(re.findall(flags, t)) for t in (capsys.readouterr().out, PAGES[DOCS / "command.md"])
    )
    assert "--json" in offered
    assert offered - documented == set()
