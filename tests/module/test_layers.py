"""The Rust source's imports run one way."""

import graphlib
import re

import pytest

from harness import ROOT

SOURCE = ROOT / "src"
SERVER_LAYERS = ["api", "storage", "command", "admission", "waiting", "intercept", "lifecycle"]


def imports(path, prefix):
    """The names that follow `prefix` in a module's files, tests aside."""
    files = [file for file in ([path] if path.is_file() else path.rglob("*.rs")) if file.name != "tests.rs"]
    text = "".join(file.read_text().split("#[cfg(test)]\nmod tests {")[0] for file in files)
    found = re.findall(rf"{prefix}(\w+|\{{[^;]*)", text)
    return {name for names in found for name in re.findall(r"\w+", names)}


def test_model_knows_no_server_and_the_server_no_command():
    assert not imports(SOURCE / "model", "crate::") & {"server", "commands", "config", "stats"}
    assert "commands" not in imports(SOURCE / "server", "crate::")


def test_server_folders_import_only_from_lower_ones():
    assert sorted(SERVER_LAYERS) == sorted(
        path.name for path in (SOURCE / "server").iterdir() if path.is_dir()
    )
    for index, layer in enumerate(SERVER_LAYERS):
        assert not imports(SOURCE / "server" / layer, "crate::server::") & set(SERVER_LAYERS[index + 1 :]), (
            layer
        )


@pytest.mark.parametrize(
    "folder", sorted(str(it.parent.relative_to(SOURCE)) for it in SOURCE.rglob("mod.rs"))
)
def test_siblings_import_each_other_in_no_circle(folder):
    modules = {path.stem: path for path in (SOURCE / folder).iterdir() if path.stem != "mod"}
    absolute = f"crate::{folder.replace('/', '::')}::"
    graph = {
        name: (imports(path, absolute) | imports(path, "super::" if path.is_file() else "super::super::"))
        & modules.keys() - {name}
        for name, path in modules.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) == modules.keys()
