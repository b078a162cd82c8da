"""`make install` and `make dist`: what they make is used outside the checkout, as its recipient would."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from harness import ROOT, Server, module_path

# The first of these tests to run compiles the module.
pytestmark = pytest.mark.timeout(1800)
needs_dpkg = pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="this system has no dpkg")

USE_THE_CLIENT = """
import sys, cguard
assert cguard.__file__.startswith(sys.prefix), cguard.__file__
rows = iter(["first", "second"])
with cguard.Guard.from_url(sys.argv[1]) as guard:
    read = guard.cached("user:{user_id}", ttl=60)(lambda user_id: next(rows))
    print(read(1), read(1))
    read.invalidate(1)
    print(read(1))
"""

USE_THE_NODE_CLIENT = """
import { Guard } from "cguard-redis";
import { Redis } from "ioredis";

const client = new Redis(process.argv[2]!);
const guard = new Guard(client);
const rows = ["first", "second"];
const read = () => guard.get("user:1", async () => ({ name: rows.shift()!, at: new Date() }), { ttl: 60 });
async function main() {
  const [first, again] = [await read(), await read()];
  await guard.invalidate("user:1");
  console.log(first.name, again.name, (await read()).name, first.at.endsWith("Z"));
  client.disconnect();
  // @ts-expect-error A ttl is required.
  return () => guard.get("user:1", () => 1, {});
}
main();
"""


def run(*command, cwd=None, **environment):
    inherited = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "PYTHONPATH", "DESTDIR")}
    done = subprocess.run(command, cwd=cwd, env=inherited | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def make(*arguments, cwd=ROOT, **environment):
    return run(shutil.which("make"), *arguments, cwd=cwd, **environment)


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def assert_guards(server):
    call = server.client(decode_responses=True).execute_command
    verdict, _, token, _ = call("CGUARD.GET", "user:1")
    assert (verdict, call("CGUARD.GET", "user:1")[0]) == ("miss", "busy")
    assert call("CGUARD.SET", "user:1", "Ada", "EX", 60, "TOKEN", token) == 1
    assert call("CGUARD.GET", "user:1")[:2] == ["hit", "Ada"]


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """Built once for all workers, with flags that must not reach the packages."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "dist"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            make("dist", f"DIST={folder}", RUSTFLAGS="-Ctarget-cpu=native")
    return folder


@pytest.fixture
def tarball(dist, tmp_path):
    run("tar", "xf", only(dist, "cguard-*.tar.gz"), cwd=tmp_path)
    return only(tmp_path, "cguard-*")


@pytest.fixture
def deb(dist, tmp_path):
    run("dpkg-deb", "-x", only(dist, "cguard_*.deb"), tmp_path / "deb")
    return tmp_path / "deb"


@pytest.fixture
def no_cargo(tmp_path):
    """A PATH with only what installing needs."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for tool in ["awk", "dirname", "find", "install", "mkdir", "mv"]:
        (folder / tool).symlink_to(shutil.which(tool))
    return str(folder)


def test_installed_module_works_and_is_replaced_under_a_running_server(tmp_path):
    prefix = tmp_path / "a prefix"
    module = prefix / "lib/cguard/libcguard.so"
    make("install", f"PREFIX={prefix}")
    with Server(prefix / "share/cguard/redis.conf.example", module=False) as server:
        assert str(module) in Path(f"/proc/{server.pid}/maps").read_text()
        loaded = module.stat().st_ino
        make("install", f"PREFIX={prefix}")
        assert module.stat().st_ino != loaded
        assert_guards(server)


def test_install_stages_under_destdir_without_cargo(tmp_path, no_cargo):
    make("install", "PREFIX=/opt/x", f"DESTDIR={tmp_path}", PATH=no_cargo)
    assert (tmp_path / "opt/x/lib/cguard/libcguard.so").stat().st_mode & 0o777 == 0o755
    config = (tmp_path / "opt/x/share/cguard/redis.conf.example").read_text()
    assert 'loadmodule "/opt/x/lib/cguard/libcguard.so"' in config and str(tmp_path) not in config


def test_install_under_sudo_builds_nothing():
    assert "cargo" in make("--dry-run", "install", SUDO_USER="")
    assert "cargo" not in make("--dry-run", "install", SUDO_USER="someone")


def test_install_says_what_is_wrong(tmp_path, no_cargo):
    with pytest.raises(AssertionError, match="run 'make build' first"):
        make("--file", ROOT / "Makefile", "install", f"DESTDIR={tmp_path}", cwd=tmp_path, PATH=no_cargo)
    with pytest.raises(AssertionError, match="PREFIX must be an absolute path"):
        make("install", "PREFIX=local", f"DESTDIR={tmp_path}/", PATH=no_cargo)


def test_checksums_cover_every_file(dist, tarball):
    for folder in (dist, tarball):
        checked = run("sha256sum", "--check", "SHA256SUMS", cwd=folder, LC_ALL="C").splitlines()
        assert set(checked) == {f"{path.name}: OK" for path in folder.iterdir() if path.name != "SHA256SUMS"}


def test_tarball_works_from_its_folder(tarball):
    class ServerInTheFolder(Server):
        def _start(self):
            shutil.copytree(tarball, self.dir, dirs_exist_ok=True)
            return super()._start()

    with ServerInTheFolder(tarball / "redis.conf.example", module=False) as server:
        assert str(server.dir / "libcguard.so") in Path(f"/proc/{server.pid}/maps").read_text()
        assert_guards(server)


def test_tarball_has_the_licences(tarball):
    assert (tarball / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    notices = (tarball / "THIRD-PARTY-NOTICES").read_text(encoding="utf-8")
    direct = run("cargo", "tree", "--edges=normal", "--depth=1", "--prefix=none", cwd=ROOT).splitlines()[1:]
    assert direct and all(f"\n{line.split()[0]} " in notices for line in direct)
    assert "Boost Software License" in notices and "The Rust standard library" in notices


@needs_dpkg
def test_packages_have_the_alert_rules_and_the_keepers_unit(tarball, deb):
    for source, folder in [
        (ROOT / "monitoring/alerts.yml", "usr/share/cguard"),
        (ROOT / "packaging/cguard-keeper@.service", "usr/lib/systemd/system"),
    ]:
        assert (tarball / source.name).read_text() == source.read_text()
        assert (deb / folder / source.name).read_text() == source.read_text()


@needs_dpkg
def test_deb_works(deb):
    config = deb / "usr/share/cguard/redis.conf.example"
    assert 'loadmodule "/usr/lib/cguard/libcguard.so"' in config.read_text()
    config.write_text(config.read_text().replace('"/usr/', f'"{deb}/usr/'))
    with Server(config, module=False) as server:
        assert_guards(server)


@needs_dpkg
def test_deb_runs_nothing_and_needs_only_libraries(dist, deb, tmp_path):
    package = only(dist, "cguard_*.deb")
    run("dpkg-deb", "--control", package, tmp_path / "control")
    assert sorted(os.listdir(tmp_path / "control")) == ["control", "md5sums"]
    assert os.listdir(deb) == ["usr"]
    run("md5sum", "--check", tmp_path / "control/md5sums", cwd=deb)
    depends = run("dpkg-deb", "--field", package, "Depends")
    assert re.fullmatch(r"libc6 \(>= [\d.]+\), libgcc-s1 \(>= [\d.]+\)\n", depends)
    assert not run("dpkg-deb", "--field", package, "Recommends").strip()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_client_works_in_a_fresh_venv(source, request, tmp_path):
    if source == "wheel":
        wanted = only(request.getfixturevalue("dist"), "*.whl")
    elif (ROOT / ".git").exists():
        wanted = f"git+{ROOT.as_uri()}#subdirectory=python"
    else:
        pytest.skip("this is not a git checkout")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", wanted, cwd=tmp_path)
    with Server() as server:
        printed = run(tmp_path / "venv/bin/python", "-c", USE_THE_CLIENT, server.url, cwd=tmp_path)
    assert printed.split() == ["first", "first", "second"]


def test_node_client_works_outside_the_checkout_with_its_types(dist, tmp_path):
    (tmp_path / "package.json").write_text("{}")
    pack = only(dist, "*.tgz")
    run("npm", "install", "--no-audit", "--prefer-offline", pack, "ioredis@6", "@types/node@20", cwd=tmp_path)
    assert not (tmp_path / "node_modules/redis").exists()
    for name in ("imports.mts", "requires.cts"):
        (tmp_path / name).write_text(USE_THE_NODE_CLIENT)
    options = ["--strict", "--module", "node20", "--types", "node"]
    run(ROOT / "node/node_modules/.bin/tsc", *options, "imports.mts", "requires.cts", cwd=tmp_path)
    for name in ("imports.mjs", "requires.cjs"):
        with Server() as server:
            assert run("node", name, server.url, cwd=tmp_path).split() == ["first", "first", "second", "true"]


def test_packages_say_nothing_of_the_machine_that_built_them(dist, tarball, request):
    with tarfile.open(only(dist, "*.tar.gz")) as archive:
        assert {(member.uid, member.gid, member.uname) for member in archive} == {(0, 0, "")}
    with zipfile.ZipFile(only(dist, "*.whl")) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}
    folders = [tarball, request.getfixturevalue("deb")] if shutil.which("dpkg-deb") else [tarball]
    files |= {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}

    cargo = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    # Cargo names each of these folders after its registry's host.
    hosts = [path.name.rpartition("-")[0].removeprefix("index.") for path in cargo.glob("registry/src/*")]
    local = [f"{ROOT}/src", f"{ROOT}/target", str(cargo), ".rustup", "registry/src", *hosts]
    assert [(name, text) for name, data in files.items() for text in local if text.encode() in data] == []


def test_packaged_module_is_stripped_and_leaves_the_ordinary_build_alone(tarball):
    assert ".symtab" not in run("readelf", "--sections", tarball / "libcguard.so")
    assert ".symtab" in run("readelf", "--sections", module_path())


def test_packaged_module_needs_no_newer_glibc_than_the_manual_says(tarball):
    if os.confstr("CS_GNU_LIBC_VERSION") != "glibc 2.36":
        pytest.skip("the manual speaks of a build on Debian 12")
    (stated,) = set(re.findall(r"glibc 2\.(\d+)", (ROOT / "docs/operations.md").read_text()))
    needed = re.findall(r"GLIBC_2\.(\d+)", run("readelf", "--version-info", tarball / "libcguard.so"))
    assert max(map(int, needed)) <= int(stated)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="it reads x86-64 instructions")
def test_packaged_module_needs_no_special_cpu(tarball):
    """Built for a newer CPU, it has AVX everywhere. Built for any, at most behind a test at run time."""
    code = run("objdump", "--disassemble", "--no-show-raw-insn", tarball / "libcguard.so")
    plain, avx = (len(re.findall(rf"\t{prefix}mov[au]ps ", code)) for prefix in ("", "v"))
    assert avx < plain / 20
