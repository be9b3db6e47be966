import subprocess
import sys


def test_a_mistake_ends_in_one_line_and_help_imports_no_torch(tmp_path):
    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=tmp_path)

    failed = run("-m", "vggd_ns.cli", "inspect", "--data", "nowhere")
    assert failed.returncode == 1 and len(failed.stderr.splitlines()) == 1 and "nowhere" in failed.stderr
    helped = run("-X", "importtime", "-m", "vggd_ns.cli", "--help")
    assert "reconstruct" in helped.stdout and "torch" not in helped.stderr


def test_no_commands_help_imports_torch_or_numpy():
    script = (
        "import contextlib, sys; from vggd_ns.cli.main import COMMANDS, main\n"
        "for name in COMMANDS:\n"
        "    with contextlib.suppress(SystemExit): main([name, '--help'])\n"
        "    assert not {'torch', 'numpy'} & sys.modules.keys(), name"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.returncode == 0 and printed.stdout.count("usage: vggd") == 12, printed.stderr
