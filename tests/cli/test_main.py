import subprocess
import sys


def test_a_mistake_ends_in_one_line_and_help_imports_no_torch(tmp_path):
    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=tmp_path)

    failed = run("-m", "vggd_ns.cli", "inspect", "--data", "nowhere")
    assert failed.returncode == 1 and len(failed.stderr.splitlines()) == 1 and "nowhere" in failed.stderr
    helped = run("-X", "importtime", "-m", "vggd_ns.cli", "--help")
    assert "reconstruct" in helped.stdout and "torch" not in helped.stderr
