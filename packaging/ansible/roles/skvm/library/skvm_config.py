"""Checks a config on its host, puts it in force, and takes it back if that fails.

The template module's `validate` cannot do this. It checks a file in another folder, without its
drop-ins and relative paths, and not at all under --check.
"""

from __future__ import annotations

import base64
import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.skvm_units import CONFIG, DAEMON, GUARD, PROGRAM, Failure, Units

FILE = Path(CONFIG)
CANDIDATE = FILE.with_name(".candidate.toml")
PREVIOUS = FILE.with_name("skvm.toml.previous")
# The exit status of a command that has found no mistake in the config, and no daemon.
NO_DAEMON = 3
UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
DEVICE_TABLES = ("net", "disk", "rdma", "switch")


def write(path: Path, content: bytes) -> None:
    """With the config's owner and mode, and safe from a loss of power."""
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if FILE.exists():
        shutil.copymode(FILE, path)
        os.chown(path, FILE.stat().st_uid, FILE.stat().st_gid)
    else:
        path.chmod(0o644)


@contextlib.contextmanager
def candidate(content: bytes) -> Iterator[None]:
    """The file beside the config, where it has the same drop-ins and relative paths."""
    drop_ins = Path(f"{CANDIDATE}.d")
    try:
        write(CANDIDATE, content)
        drop_ins.unlink(missing_ok=True)
        drop_ins.symlink_to(f"{FILE}.d")
        yield
    finally:
        CANDIDATE.unlink(missing_ok=True)
        drop_ins.unlink(missing_ok=True)


def replace(path: Path, content: bytes) -> None:
    with candidate(content):
        CANDIDATE.replace(path)


def may_concern_the_guard(old: bytes | None, new: bytes) -> bool:
    """Whether they differ in more than devices. Before Python 3.11, any edit may."""
    try:
        import tomllib

        texts = (it.decode("utf-16" if it[:2] in UTF16_MARKS else "utf-8-sig") for it in (old or b"", new))
        tables = [tomllib.loads(it) for it in texts]
    except (ImportError, ValueError):
        return old != new
    before, after = ({key: it[key] for key in it if key not in DEVICE_TABLES} for it in tables)
    return before != after


class Deployment:
    """Making one checks it, and changes nothing."""

    def __init__(self, units: Units, old: bytes | None, new: bytes) -> None:
        self.units, self.old, self.new = units, old, new
        self.daemon = units.daemon(DAEMON) if units.pid(DAEMON) else {}
        self.changes: list[Any] = []
        with candidate(new):
            self.action = self.check()
        self.had_guard = bool(units.pid(GUARD))
        wish = units.module.params["guard"]
        self.wants_guard = self.had_guard if wish is None else wish
        # A restart of the guard lets its suspects go for a moment, so a new NIC must not cause one.
        self.starts_guard = self.wants_guard and (not self.had_guard or may_concern_the_guard(old, new))
        wishes = {DAEMON: True, GUARD: wish}
        self.toggles = {unit: on for unit, on in wishes.items() if on is not None and on != units.is_enabled(unit)}

    def check(self) -> str | None:
        """What systemctl must do to the daemon, if anything."""
        status, output, errors = self.units.attempt(PROGRAM, "reload", "--dry-run", "--json", "--config", str(CANDIDATE))
        if not self.daemon and status == NO_DAEMON:
            return "start"
        if not self.daemon and status == 0:
            raise Failure(f"a daemon serves its run_dir, but not as {DAEMON}; stop that one first")
        if not output:
            raise Failure(errors)
        report = json.loads(output)
        self.changes = report["changes"]
        for warning in report["warnings"]:
            # The first is about the candidate's path, and the role sees to the second.
            if not any(it in warning for it in ("the daemon was started with", "the guard reads")):
                self.units.module.warn(warning)
        if not report["needs_restart"]:
            return "reload" if self.changes or self.old != self.new else None
        if not self.units.module.params["allow_restart"]:
            raise Failure(f"{errors}. With skvm_allow_restart, the role restarts it")
        if self.daemon["rdma"] and not self.units.module.params["allow_rdma_break"]:
            adapters = ", ".join(self.daemon["rdma"])
            raise Failure(f"a restart would break the RDMA connections of {adapters}; set skvm_allow_rdma_break")
        return "restart"

    def is_a_change(self) -> bool:
        return bool(self.action or self.starts_guard or self.toggles or self.had_guard != self.wants_guard)

    def apply(self) -> None:
        if self.old != self.new:
            if self.old is not None:
                replace(PREVIOUS, self.old)
            replace(FILE, self.new)
        try:
            self.put_in_force()
        except Failure as failure:
            raise Failure(f"{failure}\n{self.take_back()}") from failure
        if self.had_guard and not self.wants_guard:
            self.units.run("systemctl", "stop", GUARD)
        for unit, on in self.toggles.items():
            self.units.run("systemctl", "enable" if on else "disable", unit)

    def put_in_force(self) -> None:
        if self.action == "reload":
            self.units.run(PROGRAM, "reload", "--config", CONFIG)
        elif self.action and self.units.attempt("systemctl", self.action, DAEMON)[0] != 0:
            raise Failure(f"{DAEMON} does not start: {self.units.last_words(DAEMON)}")
        if self.action == "restart":
            self.units.await_devices(DAEMON, self.daemon["running"])
        if self.starts_guard:
            self.units.restart_guard()

    def take_back(self) -> str:
        """Says what state that leaves."""
        if self.starts_guard and not self.had_guard:
            self.units.attempt("systemctl", "stop", GUARD)
        if self.action == "start":
            self.units.attempt("systemctl", "stop", DAEMON)
            self.action = None
        if self.old is None:
            FILE.unlink()
            return "The host is without a config, as before."
        replace(FILE, self.old)
        self.starts_guard &= self.had_guard
        try:
            self.put_in_force()
        except Failure as failure:
            return f"The old config is back in its file, but NOT IN FORCE: {failure}"
        return "The old config is back."


def deploy(module: AnsibleModule) -> dict[str, Any]:
    # Held until this process ends: another run would share the candidate.
    fcntl.flock(os.open(FILE.parent, os.O_RDONLY), fcntl.LOCK_EX)
    old = FILE.read_bytes() if FILE.exists() else None
    content = module.params["content"]
    new = old if content is None else base64.b64decode(content)
    if new is None:
        if module.params["guard"]:
            raise Failure("The guard needs a config. Set skvm_config, or run `skvm init` on the host.")
        module.warn("There is no config, so nothing is started. Set skvm_config, or run `skvm init` on the host.")
        return {}
    try:
        if content is not None and not new.strip():
            raise Failure("it is empty, which would remove every device; check skvm_config")
        deployment = Deployment(Units(module), old, new)
    except Failure as failure:
        why = str(failure).replace(str(CANDIDATE), CONFIG)
        raise Failure(f"The config is refused, and nothing has changed: {why}") from failure
    if not module.check_mode:
        deployment.apply()
    before, after = ((it or b"").decode(errors="replace") for it in (old, new))
    diff = {"before": before, "after": after, "before_header": CONFIG, "after_header": CONFIG}
    return {"changed": deployment.is_a_change(), "action": deployment.action, "changes": deployment.changes, "diff": diff}


def main() -> None:
    arguments = {
        "content": {"type": "str"},
        "guard": {"type": "bool"},
        "allow_restart": {"type": "bool", "required": True},
        "allow_rdma_break": {"type": "bool", "required": True},
        "patience": {"type": "int", "required": True},
    }
    module = AnsibleModule(arguments, supports_check_mode=True)
    if module.check_mode and not os.path.exists(PROGRAM):
        module.warn("skvm is not installed yet, so the config has not been checked.")
        module.exit_json(changed=True)
    try:
        module.exit_json(**deploy(module))
    except (Failure, OSError) as failure:
        module.fail_json(msg=str(failure))


if __name__ == "__main__":
    main()
