"""`fastloss regress` on small projects. No assertion rests on a time."""

import json
import subprocess
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path

import pytest

from fastloss.cli import main
from fastloss.regression import check

from . import processes

BENCHMARKS = """
import os, random
from pathlib import Path
import pytest
import scoring

DATA = Path(__file__).parent.parent / "data" / "value"

@pytest.mark.parametrize("file", [str(DATA)])
def test_value(benchmark, file):
    assert benchmark(scoring.score, float(Path(file).read_text())) > 0
    assert benchmark.stats["rounds"]

def test_setup(benchmark):
    benchmark.pedantic(list.pop, setup=lambda: (([1],), {}), rounds=1)

def test_random(benchmark, of_conftest):
    benchmark(random.random)

def test_memory(benchmark):
    benchmark(lambda: len(bytes(scoring.SPARE)) * 0)

def test_no_benchmark():
    raise AssertionError
"""
SCORING = "SPARE = 10\ndef score(x):\n    return x * 2\n"


def write(files, folder=Path()):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text), encoding="utf-8")


def git(*arguments, folder="."):
    settings = "user.name=test", "user.email=test@example.com", "protocol.file.allow=always"
    options = [word for setting in settings for word in ("-c", setting)]
    subprocess.run(["git", *options, *arguments], cwd=folder, check=True, capture_output=True)


def commit(files, folder=Path()):
    write(files, folder)
    for command in ["init"], ["add", "-A"], ["commit", "-m", "Change"]:
        git(*command, folder=folder)


def snapshot():
    return {x: x.is_file() and (x.read_bytes(), x.stat().st_mtime_ns) for x in Path().rglob("*")}


@pytest.fixture
def regress(tmp_path, monkeypatch, capsys):
    """The status, the rows by test, and all that was printed."""
    (project := tmp_path / "a project").mkdir()
    monkeypatch.chdir(project)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    for name in "_ROUNDS", "_RERUN_ROUNDS":
        monkeypatch.setattr(check, name, 1)
    monkeypatch.setattr(check.Rounds, "is_doubtful", lambda *_: False)
    monkeypatch.setattr(check.Rounds, "drifts", lambda *_: False)

    def regress(*arguments):
        report = tmp_path / "report.json"
        status = main(["regress", "--json", str(report), *map(str, arguments)])
        rows = json.loads(report.read_bytes())["benchmarks"] if report.exists() else {}
        rows = {name.split("::")[-1].split("[")[0]: row for name, row in rows.items()}
        return status, rows, "".join(capsys.readouterr())

    return regress


def field(rows, key):
    return {name: row.get(key) for name, row in rows.items()}


@pytest.mark.parametrize("tracked", [True, False], ids=["committed", "just written"])
def test_the_working_tree_against_its_last_commit(tracked, regress):
    options = "[tool.pytest.ini_options]\naddopts = '--benchmark-skip --junitxml=out.xml'\n"
    files = {"src/scoring.py": SCORING, "pyproject.toml": options, "data/value": "1.5"}
    files |= {".gitignore": "data", ".gitattributes": "src export-ignore"}
    conftest = "import pytest\n@pytest.fixture\ndef of_conftest():\n    pass"
    suite = {"speed/test_it.py": BENCHMARKS, "speed/conftest.py": conftest}
    commit(files | suite if tracked else files)
    write(suite)
    before = snapshot()
    status, rows, _ = regress("speed")
    assert snapshot() == before
    results = dict.fromkeys(["test_value", "test_setup", "test_memory"], "same")
    assert (status, field(rows, "result")) == (0, results | {"test_random": "unrepeatable"})

    write({"src/scoring.py": SCORING.replace("* 2", "* 2.001").replace("10", "10**6")})
    status, rows, output = regress("speed/test_it.py")
    assert (status, rows["test_memory"]["verdict"]) == (1, "more memory")
    assert "RESULT CHANGED\n    result was 3.0, and is now 3.0015" in output
    assert regress("speed", "--tolerance=0.01", "--", "-k", "value")[0] == 0


def benchmarks(**bodies):
    return "".join(f"def test_{name}(benchmark):\n    {body}\n" for name, body in bodies.items())


def test_what_only_one_side_runs(regress):
    good, bad = "benchmark(int)", "benchmark(lambda: 1 / 0)"
    commit({"test_it.py": benchmarks(kept=good, gone=good, broken=good, repaired=bad)})
    commit({"test_it.py": benchmarks(kept=good, added=good, broken=bad, repaired=good)})
    status, rows, output = regress(".", "--base", "HEAD~1")
    assert (status, "ZeroDivisionError" in output) == (1, True)
    assert field(rows, "verdict") == {
        "test_kept": "ok",
        "test_gone": "missing",
        "test_added": "new",
        "test_broken": "fails",
        "test_repaired": "fails in the base",
    }


@pytest.mark.parametrize("fault", ["def (", benchmarks(it="import os; os._exit(0)")])
def test_a_working_tree_that_breaks_down_is_a_regression(fault, regress):
    commit({"test_it.py": benchmarks(it="benchmark(int)")})
    write({"test_it.py": fault})
    status, rows, _ = regress(".")
    assert (status, "fails" in field(rows, "verdict").values()) == (1, True)


def test_what_fails_on_both_sides_is_no_regression(regress):
    commit({"test_it.py": benchmarks(it="benchmark(int)"), "test_other.py": "import absent"})
    status, _, output = regress(".")
    assert (status, "test_other.py fails on both sides" in output) == (3, True)


def test_a_submodule_is_compared_at_its_own_revision(regress, tmp_path):
    commit({"__init__.py": "VALUE = 1"}, tmp_path / "library")
    commit({"test_it.py": "import library\n" + benchmarks(it="benchmark(abs, library.VALUE)")})
    git("submodule", "add", tmp_path / "library")
    commit({})
    commit({"__init__.py": "VALUE = 2"}, Path("library"))
    assert regress("test_it.py")[1]["test_it"]["detail"] == "result was 1, and is now 2"


def test_benchmarks_in_a_submodule_check_the_project_around_them(regress, tmp_path):
    test = "import scoring\n" + benchmarks(it="benchmark(scoring.score, 1)")
    commit({"test_it.py": test}, tmp_path / "speed")
    commit({"scoring.py": SCORING})
    git("submodule", "add", tmp_path / "speed")
    commit({})
    write({"scoring.py": SCORING.replace("* 2", "* 3")})
    assert regress("speed")[1]["test_it"]["result"] == "changed"


def test_a_module_that_became_a_package_is_not_lent_to_the_base(regress):
    test = "import scoring\n" + benchmarks(it="benchmark(scoring.score, 1)")
    commit({"scoring.py": SCORING, "test_it.py": test})
    assert "Both sides imported the same code" in regress(".")[2]
    git("rm", "scoring.py")
    write({"scoring/__init__.py": SCORING.replace("* 2", "* 3")})
    _, rows, output = regress(".")
    assert (rows["test_it"]["result"], "the same code" in output) == ("changed", False)


def test_an_installed_copy_of_the_project_is_refused(regress, tmp_path, monkeypatch):
    test = "import scoring\n" + benchmarks(it="benchmark(int)")
    commit({"python/scoring.py": SCORING, "test_it.py": test})
    origin = json.dumps({"url": Path.cwd().as_uri(), "dir_info": {}})
    records = {"direct_url.json": origin, "RECORD": "scoring.py,,", "METADATA": "Name: scoring"}
    write(records, tmp_path / "site" / "scoring-1.dist-info")
    write({"scoring.py": SCORING}, tmp_path / "site")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    status, _, output = regress("test_it.py")
    assert (status, "which is an installed copy" in output) == (3, True)


def test_names_are_the_same_in_every_process(regress):
    test = """
    import os, pytest
    @pytest.mark.parametrize("call", [lambda: 1, lambda: 2], ids=str)
    def test_it(benchmark, call, tmp_path):
        os.chdir(tmp_path)
        benchmark(call)
    """
    commit({"test_it.py": test})
    status, _, output = regress(".")
    assert (status, output.count("test_it.py::test_it[<function <lambda>>]")) == (0, 2)


def test_a_cancelled_check_tears_down_fixtures_and_leaves_nothing(regress, tmp_path):
    test = """
    import os, pathlib, signal, time, pytest
    @pytest.fixture
    def file():
        (path := pathlib.Path(str(os.getpid()))).touch()
        yield
        path.unlink()
    def test_it(benchmark, file):
        if not __file__.startswith(os.environ["TMPDIR"]):  # Only the head.
            os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(100)
    """
    commit({"test_it.py": test})
    (scratch := tmp_path / "scratch").mkdir()
    process = processes.start("-m", "fastloss", "regress", ".", cwd=".", TMPDIR=scratch)
    process.communicate(timeout=90)
    left = sorted(path.name for path in [*scratch.iterdir(), *Path().iterdir()])
    assert (process.returncode, left) == (130, [".git", "test_it.py"])


def test_a_base_that_imports_the_working_tree_is_refused(regress):
    prelude = f"import sys\nsys.path.insert(0, {str(Path('lib').absolute())!r})\nimport scoring\n"
    commit({"lib/scoring.py": SCORING, "test_it.py": prelude + benchmarks(it="benchmark(int)")})
    status, _, output = regress("test_it.py")
    assert (status, "scoring.py, which belongs to the working tree" in output) == (3, True)


def test_two_interpreters_use_what_each_has_installed(regress, tmp_path):
    pythons = []
    for number in 1, 2:
        venv.create(home := tmp_path / f"release {number}", symlinks=True)
        files = {"scoring.py": f"VALUE = {number}", "shared.pth": sysconfig.get_path("purelib")}
        write(files, next(home.glob("lib/*/site-packages")))
        pythons.append(home / "bin" / "python")
    test = "import scoring\n" + benchmarks(it="benchmark(abs, scoring.VALUE)")
    write({"scoring.py": "VALUE = 3", "speed/test_it.py": test, "speed/__init__.py": ""})
    write({"src/scoring.py": "VALUE = 4", "pytest.ini": "[pytest]\npythonpath = src"})
    before = snapshot()
    status, rows, _ = regress("speed", "--pythons", *pythons)
    assert (status, rows["test_it"]["detail"]) == (1, "result was 1, and is now 2")
    assert snapshot() == before
    next(home.rglob("shared.pth")).unlink()
    status, _, output = regress("speed", "--pythons", *pythons)
    assert (status, "No module named 'pytest'" in output) == (3, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.py", "cannot open"),
        ("test_it.py --base nowhere", "no revision 'nowhere'"),
        ("test_it.py --base=", "no revision ''"),
        ("test_it.py --base=--output=x", "no revision"),
        ("test_it.py --threshold 10", "a fraction below 1"),
        ("test_it.py --threshold 0", "above 0"),
        ("test_it.py --tolerance nan", "a fraction below 1"),
        ("test_it.py --json test_it.py", "needs a .json file"),
        ("test_it.py --pythons . .", "needs interpreters"),
        ("test_it.py --base HEAD --pythons a b", "not allowed with"),
        ("test_it.py -- --unheard-of", "unrecognized arguments: --unheard-of"),
        ("test_it.py", "no test that calls the benchmark"),
        ("test_import.py", "No module named 'absent'"),
    ],
)
def test_slips(arguments, message, regress):
    commit({"test_it.py": "def test_it():\n    pass", "test_import.py": "import absent"})
    status, _, output = regress(*arguments.split())
    assert (status, message in output) == (3, True), output


def test_the_command_leaves_the_benchmarks_their_threads(regress):
    write({"test_it.py": "import os\nraise ValueError(os.getenv('OPENBLAS_NUM_THREADS', 'unset'))"})
    command = "-m", "fastloss", "regress", "test_it.py", "--pythons", *[sys.executable] * 2
    process = processes.start(*command, cwd=".", OPENBLAS_NUM_THREADS=None)
    assert ("ValueError: unset" in process.communicate()[1], process.returncode) == (True, 3)


def test_the_script_has_help_without_an_environment(tmp_path):
    script = tmp_path / "regression"
    script.write_bytes((processes.ROOT / "ci" / "regression").read_bytes())
    done = subprocess.run(["sh", script, "--help"], capture_output=True, check=True)
    assert done.stdout.startswith(b"Usage: ci/regression")
