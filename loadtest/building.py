"""Makes release builds of this checkout."""

import json
import os
import subprocess
from pathlib import Path

from .programs import LoadTestError, need

ROOT = Path(__file__).resolve().parent.parent


def build(folder: str = "target", *rustflags: str) -> Path:
    """Returns the binary's path. `folder` is in the checkout, and flags replace the defaults."""
    command = [need("cargo"), "build", "--release", "--locked", "--target-dir", folder]
    env = dict(os.environ)
    if rustflags:
        env["CARGO_ENCODED_RUSTFLAGS"] = "\x1f".join(rustflags)
        # With a target named, the flags do not reach build scripts and macros.
        command += ["--target", "host-tuple"]
    command += ["--message-format", "json-render-diagnostics"]
    done = subprocess.run(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        raise LoadTestError("the release build failed")
    [binary] = filter(
        None, (json.loads(line).get("executable") for line in done.stdout.splitlines())
    )
    return Path(binary)
