"""Makes a release build that is guided by a profile of the load tests' traffic."""

import argparse
import os
import re
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from .building import build
from .cases import CASES
from .generators import generate
from .programs import LoadTestError, need, output_of, run_as_command, server
from .proxies import prepared, wakegate
from .wakegate import sample


def profile_merger() -> str:
    """Finds llvm-profdata, in rustup or on the path. It must match rustc's version of LLVM."""
    libraries = Path(output_of([need("rustc"), "--print", "target-libdir"]).strip())
    merger = shutil.which("llvm-profdata", path=libraries.parent / "bin") or need("llvm-profdata")
    wanted, found = (
        re.findall(r"LLVM version:? (\d+)", output_of(command))
        for command in ([need("rustc"), "-vV"], [merger, "merge", "--version"])
    )
    if found != wanted:
        raise LoadTestError(
            f"{merger} is not of rustc's LLVM; run: rustup component add llvm-tools"
        )
    return merger


def train(binary: Path, folder: Path) -> Sequence[Path]:
    # The sample app is the same program, and its profile is not wanted.
    os.environ["LLVM_PROFILE_FILE"] = os.devnull
    cases = [case for case in CASES if not case.is_untuned]
    profiles = [folder / f"{case.name}.profraw" for case in cases]
    with sample(binary) as pod:
        for case, profile in zip(cases, profiles, strict=True):
            print(f"  profiling {case.name}", file=sys.stderr)
            env = {"LLVM_PROFILE_FILE": str(profile)}
            with (
                prepared(binary, case, [pod]) as setup,
                server(wakegate(setup), setup.port, env=env) as pid,
            ):
                generate(setup, 2)
                # wakegate writes the profile as it exits.
                os.kill(pid, signal.SIGTERM)
                os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            if not profile.is_file():
                raise LoadTestError(f"{case.name} left no profile")
    return profiles


def main() -> None:
    argparse.ArgumentParser(prog="python3 -m loadtest.guided", description=__doc__).parse_args()
    merger = profile_merger()
    for tool in ("wrk", "h2load", "openssl"):
        need(tool)
    with TemporaryDirectory() as name:
        folder = Path(name)
        profiles = train(build("target/counting", "-Cprofile-generate"), folder)
        merged = folder / "merged.profdata"
        output_of([merger, "merge", "--output", str(merged), *map(str, profiles)])
        print(build("target/guided", f"-Cprofile-use={merged}"))


if __name__ == "__main__":
    run_as_command(main)
