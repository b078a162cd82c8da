"""`cguard filter rebuild`."""

import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest

from harness import wait_until

REBUILD = ("filter", "rebuild", "f", "--error-rate", "1e-9")
PSQL_HEAD = " id  \n-----\n"
MYSQL_HEAD = "+-----+\n| id  |\n+-----+\n"
MYSQL_ROWS = "|   1 |\n|  22 |\n| 333 |\n+-----+\n"
FORMS = {
    "plain": "1\n22\n333\n",
    "no-last-newline": "1\n22\n333",
    "windows": "\ufeff1\r\n22\r\n\r\n333\r\n\r\n",
    "padded": "  1 \n\t22\n\n333\n",
    "psql": PSQL_HEAD + "   1\n  22\n 333\n(3 rows)\n\n",
    "psql-tuples": "   1\n  22\n 333\n\n",
    "psql-unaligned": "id\n1\n22\n333\n(3 rows)\n",
    "mysql-piped": "id\n1\n22\n333\n",
    "mysql-table": MYSQL_HEAD + MYSQL_ROWS + "3 rows in set (0.00 sec)\n",
    "psql-among-chatter": "SET\nTiming is on.\n"
    + PSQL_HEAD
    + "   1\n  22\n 333\n(3 rows)\n\nTime: 0.412 ms\n",
    "psql-in-chinese": PSQL_HEAD + "   1\n  22\n 333\n(3 行记录)\n",
    "psql-two-queries": PSQL_HEAD + "   1\n  22\n 333\n(3 rows)\n\n" + PSQL_HEAD + "(0 rows)\n",
    "mysql-after-a-warning": "mysql: [Warning] Using a password\n" + MYSQL_HEAD + MYSQL_ROWS,
    "mysql-two-queries": MYSQL_HEAD + "|   1 |\n+-----+\n" + MYSQL_HEAD + "|  22 |\n| 333 |\n+-----+\n",
    "mysql-without-header": "+-----+\n" + MYSQL_ROWS,
    "sql-list": "'1',\n'22',\n'333'\n",
    "spreadsheet": "id,\n1.0,\n22.0,\n333.0,\n",
    "quoted": '"id"\r\n"1"\r\n"22"\r\n"333"\r\n',
}
REFUSED = {
    "empty": (b"", "no ids"),
    "blank": (b"\xef\xbb\xbf\r\n \n", "no ids"),
    "header-only": (b"user_id\r\n", "no ids"),
    "psql-no-rows": (PSQL_HEAD.encode() + b"(0 rows)\n", "no rows"),
    "psql-unaligned-no-rows": (b"id\n(0 rows)\n", "no rows"),
    "psql-cut-short": (PSQL_HEAD.encode() + b"   1\n", "cut short"),
    "mysql-cut-short": (MYSQL_HEAD.encode() + b"|   1 |\n", "cut short"),
    "two-columns": (b"id,name\n1,a\n", "several columns"),
    "psql-two-columns": (b" id | name\n----+-----\n  1 | a\n(1 row)\n", "several columns"),
    "columns-after-chatter": (b"SET\n1|a\n2|b\n", "several columns"),
    "thousands": (b"999\n1,000\n", "several columns"),
    "psql-records": (b"-[ RECORD 1 ]\nid | 1\n", "records"),
    "mysql-records": (b"*** 1. row ***\nid: 1\n", "records"),
    "no-rows-among-chatter": (b"Timing is on.\n" + PSQL_HEAD.encode() + b"(0 rows)\nTime: 1 ms\n", "no rows"),
    "cut-short-after-chatter": (b"SET\n" + PSQL_HEAD.encode() + b"   1\n", "cut short"),
    "mysql-no-rows": (b"Empty set (0.00 sec)\n", "no rows"),
    "an-error": (b"ERROR 1146 (42S02) at line 1: Table 'db.users' doesn't exist\n", "doesn't exist"),
    "utf-16": ("1\n2\n".encode("utf-16"), "UTF-8"),
    "utf-16-bare": ("1\n2\n".encode("utf-16-le"), "UTF-8"),
    "latin-1": (b"1\n" * 5000 + b"caf\xe9\n", "UTF-8"),
}


@pytest.fixture
def old(r):
    token = r("CGUARD.BF.REBUILD f 0.000000001 1000")
    r.pipeline([("CGUARD.BF.FEED f", token, "old"), ("CGUARD.BF.COMMIT f", token)])
    return r


def assert_untouched(r):
    assert r("CGUARD.BF.CHECK f old made-up") == [1, 0]
    assert r.filter_info("f", "REBUILD") == "none"


@pytest.mark.parametrize("form", FORMS)
def test_ids_as_tools_write_them(old, cguard, form):
    status, output, _ = cguard(old.server, *REBUILD, input=FORMS[form].encode())
    assert (status, output.startswith("f: gating")) == (0, True)
    assert old("CGUARD.BF.CHECK f 1 22 333 old 4") == [1, 1, 1, 0, 0]


@pytest.mark.parametrize("form", ["psql", "mysql-table"])
def test_a_tables_frame_is_not_counted_as_ids(r, cguard, form):
    assert " 3 ids " in cguard(r.server, *REBUILD, input=FORMS[form].encode())[1]


def test_text_ids_are_kept_in_every_spelling_that_they_may_have(r, cguard):
    assert cguard(r.server, *REBUILD, input=' a b\ntail \n"x,""y"""\ndom\\\\user\né\n'.encode())[0] == 0
    ids = ["a b", " a b", "tail ", 'x,"y"', "dom\\user", "é".encode().decode("latin-1")]
    assert r("CGUARD.BF.CHECK f", *ids, "other") == [1] * 6 + [0]


def test_exact_takes_whole_lines(r, cguard):
    assert cguard(r.server, *REBUILD, "--exact", input=b"a,b\n 1\n(0 rows)\n")[0] == 0
    assert r("CGUARD.BF.CHECK f", "a,b", " 1", "(0 rows)", "1") == [1, 1, 1, 0]


@pytest.mark.parametrize("case", REFUSED)
def test_bad_input_is_refused_and_the_old_filter_gates(old, cguard, case):
    data, cause = REFUSED[case]
    status, _, errors = cguard(old.server, *REBUILD, input=data)
    assert (status, cause in errors) == (1, True), errors
    assert_untouched(old)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["missing.txt"], "No such file"),
        (["--command", "echo 1; exit 3"], "status 3"),
        (["--command", f"printf %s '{MYSQL_HEAD}{MYSQL_ROWS}'; exit 3"], "status 3"),
        (["--capacity", "1000000000000"], "filter-max-bytes"),
        (["--capacity", "0"], "capacity"),
        (["--error-rate", "2"], "error_rate"),
    ],
)
def test_failed_run_says_why_and_the_old_filter_gates(old, cguard, args, cause):
    status, _, errors = cguard(old.server, "filter", "rebuild", "f", *args, input=b"1\n")
    assert (status, cause in errors) == (1, True), errors
    assert_untouched(old)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_interrupted_run_leaves_the_old_filter_gating(old, launch, how):
    process = launch(old.server, *REBUILD, stdin=subprocess.PIPE)
    process.stdin.write(b"".join(b"%d\n" % n for n in range(5000)))
    process.stdin.flush()
    wait_until(lambda: old.filter_info("f", "REBUILDITEMS") > 0)
    process.send_signal(how)
    assert process.wait(30) != 0
    assert old("CGUARD.BF.CHECK f old made-up") == [1, 0]
    assert how == signal.SIGKILL or old.filter_info("f", "REBUILD") == "none"


def test_command_runs_inside_the_rebuild_so_that_no_new_row_is_missed(old, cguard):
    create = f"import redis; redis.from_url({old.server.url!r}).execute_command('CGUARD.BF.ADD', 'f', 'new')"
    assert (
        cguard(old.server, *REBUILD, "--command", f"echo 1; {sys.executable} -c {shlex.quote(create)}")[0]
        == 0
    )
    assert old("CGUARD.BF.CHECK f 1 new old") == [1, 1, 0]


@pytest.mark.parametrize("source", ["file", "pipe"])
def test_row_created_after_the_ids_were_read_passes(old, cguard, tmp_path, source):
    (ids := tmp_path / "ids.txt").write_text("1\n")
    old("CGUARD.BF.ADD f new")
    assert cguard(old.server, *REBUILD, *[ids][: source == "file"], input=b"1\n")[::2] == (0, "")
    assert old("CGUARD.BF.CHECK f 1 new old") == [1, 1, 0]
    assert cguard(old.server, *REBUILD, "--command", f"cat {ids}")[0] == 0
    assert old("CGUARD.BF.CHECK f 1 new") == [1, 0]


def test_merge_says_how_to_drop_deleted_ids(old, cguard):
    old("CGUARD.BF.MADD f", *range(2000))
    status, _, errors = cguard(old.server, *REBUILD, input=b"listed\n")
    assert (status, "--command" in errors) == (0, True)
    assert old("CGUARD.BF.CHECK f 1999 listed old made-up") == [1, 1, 1, 0]


def test_pipe_is_refused_once_adds_may_have_been_lost(old, cguard):
    old("DEBUG RELOAD")
    status, _, errors = cguard(old.server, *REBUILD, input=b"1\n")
    assert (status, "--command" in errors, "function" in errors) == (1, True, False), errors
    assert old.filter_info("f", "STATE") == "unconfirmed"


def test_failed_run_cannot_overflow_the_old_filter(r, cguard):
    r.store_filter("f", "old", options="0.000000001 10 NONSCALING")
    assert cguard(r.server, *REBUILD, "--capacity", 9000, "--command", "seq 5000; exit 3")[0] == 1
    assert_untouched(r)


def test_file_is_sized_for_and_shown_with_a_bar(r, launch, tmp_path):
    (ids := tmp_path / "ids.txt").write_text("".join(f"{n}\n" for n in range(150_000)))
    screen, terminal = pty.openpty()
    assert launch(r.server, "filter", "rebuild", "f", ids, stderr=terminal).wait(60) == 0
    assert b"%  1,000 ids" in os.read(screen, 1000)
    assert (r.filter_info("f", "FILTERS"), r("CGUARD.BF.CHECK f 0 149999")) == (1, [1, 1])


def test_filter_is_found_on_any_node_of_a_cluster(cluster, cguard):
    other = next(server for server in cluster.primaries if server is not cluster.owner("f"))
    assert cguard(other, *REBUILD, input=b"1\n")[0] == 0
    assert cluster.call(cluster.owner("f"), "CGUARD.BF.CHECK", "f", 1, 2) == [1, 0]
