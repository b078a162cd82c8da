"""Prints the licences of the crates that are linked into the module, and of Rust's standard library."""

import html
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

Crate = dict[str, Any]
LICENCE_FILE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)


def output(command: str) -> str:
    return subprocess.check_output(command.split(), encoding="utf-8").strip()


def linked_crates() -> list[Crate]:
    """Build scripts, macros and test dependencies put none of their own code into the module."""
    tree = output("cargo tree --locked --edges normal,no-proc-macro --prefix none").splitlines()
    linked = {tuple(line.split()[:2]) for line in tree[1:]}
    triple = output("rustc --print host-tuple")
    metadata = json.loads(output(f"cargo metadata --locked --format-version 1 --filter-platform {triple}"))
    return [crate for crate in metadata["packages"] if (crate["name"], f"v{crate['version']}") in linked]


def licence_files(crate: Crate) -> list[Path]:
    folder = Path(crate["manifest_path"]).parent
    return sorted(path for path in folder.iterdir() if path.is_file() and LICENCE_FILE.match(path.name))


def licence_texts(crate: Crate, crates: list[Crate]) -> list[str]:
    """A crate that is published without its licence has that of another from the same repository."""
    siblings = [
        other
        for other in crates
        if crate["repository"]
        and (other["repository"], other["license"]) == (crate["repository"], crate["license"])
    ]
    for source in [crate, *siblings]:
        if files := licence_files(source):
            return [path.read_text(encoding="utf-8").strip() for path in files]
    sys.exit(f"{crate['name']} {crate['version']} comes with no licence text")


def standard_library() -> str:
    page = Path(output("rustc --print sysroot")) / "share/doc/rust/COPYRIGHT-library.html"
    if not page.exists():
        print("This toolchain has no COPYRIGHT-library.html: Rust's licence is only named.", file=sys.stderr)
        return "Copyright The Rust Project Developers. Licensed under MIT OR Apache-2.0."
    text = html.unescape(re.sub(r"<[^>]*>", "", page.read_text(encoding="utf-8")))
    # The download addresses are no part of any licence.
    lines = (line.strip() for line in text.splitlines() if not line.strip().startswith("URL:"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def main() -> None:
    crates = linked_crates()
    users: dict[str, list[str]] = {}
    for crate in crates:
        for text in licence_texts(crate, crates):
            users.setdefault(text, []).append(f"{crate['name']} {crate['version']} ({crate['license']})")
    users[standard_library()] = ["The Rust standard library"]

    rule = "=" * 80
    sections = ["\n".join([rule, *names, rule, "", text]) for text, names in users.items()]
    heading = "libcguard.so is built with the following software. Each licence follows those it applies to."
    sys.stdout.buffer.write("\n\n".join([heading, *sections]).encode() + b"\n")


if __name__ == "__main__":
    main()
