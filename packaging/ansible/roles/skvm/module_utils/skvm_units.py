"""The daemons and the guard that systemd runs on this host."""

import json
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

PROGRAM = "/usr/bin/skvm"
CONFIG = "/etc/skvm/skvm.toml"
DAEMON = "skvm.service"
GUARD = "skvm-guard.service"
T = TypeVar("T")


class Failure(Exception):
    """What went wrong, and the cure."""


class Units:
    def __init__(self, module: Any) -> None:
        self.module = module

    def attempt(self, *words: str) -> tuple[int, str, str]:
        """The exit status, the output, and the complaints."""
        status, output, errors = self.module.run_command(list(words), expand_user_and_vars=False)
        return status, output, errors.strip()

    def run(self, *words: str) -> str:
        status, output, errors = self.attempt(*words)
        if status != 0:
            raise Failure(errors or f"`{' '.join(words)}` has exited with {status}")
        return output

    def show(self, unit: str, key: str) -> str:
        return self.run("systemctl", "show", "--value", f"--property={key}", unit).strip()

    def pid(self, unit: str) -> int:
        """0 unless it runs."""
        return int(self.show(unit, "MainPID"))

    def is_enabled(self, unit: str) -> bool:
        return self.show(unit, "UnitFileState") == "enabled"

    def last_words(self, unit: str) -> str:
        return self.attempt("journalctl", "--output=cat", "--lines=3", f"_SYSTEMD_UNIT={unit}")[1].strip()

    def daemons(self) -> list[dict[str, Any]]:
        """Every instance, also one that is between a crash and its restart."""
        states = "--state=active,activating,reloading"
        listed = self.run("systemctl", "list-units", "--plain", "--no-legend", "--full", states, DAEMON, "skvm@*.service")
        return [self.daemon(line.split()[0]) for line in listed.splitlines()]

    def daemon(self, unit: str) -> dict[str, Any]:
        pid = self.pid(unit)
        try:
            # Its own program can ask it, even if the installed one is broken.
            status = json.loads(self.run(f"/proc/{pid}/exe", "status", "--json", "--no-audit", "--config", config_of(pid)))
            current = runs_installed_program(pid)
        except (OSError, ValueError, Failure) as error:
            raise Failure(f"{unit} does not answer: {error if pid else 'it does not run'}") from error
        states = {it["name"]: it for it in status["devices"]}
        states.update({f"the uplink {it['interface']}": it for it in status["uplinks"]})
        running = [name for name, it in states.items() if it["state"] == "running"]
        return {
            "unit": unit,
            "pid": pid,
            "version": status["version"],
            "current": current,
            "states": {name: ": ".join(filter(None, [it["state"], it["reason"]])) for name, it in states.items()},
            "running": running,
            "rdma": [name for name in running if states[name].get("kind") == "rdma"],
        }

    def await_devices(self, unit: str, names: list[str]) -> dict[str, Any]:
        """Returns the daemon, once all of these run."""

        def look() -> dict[str, Any]:
            daemon = self.daemon(unit)
            lost = [f"{it} ({daemon['states'].get(it, 'gone')})" for it in sorted(set(names) - set(daemon["running"]))]
            if lost:
                raise Failure(f"these devices of {unit} ran before, and do not now: {', '.join(lost)}")
            return daemon

        return self.persist(look)

    def restart_guard(self) -> None:
        """Returns once the new guard has written its report."""
        # That fails if the guard ends at once, which the log then explains.
        self.attempt("systemctl", "restart", GUARD)
        self.persist(self.expect_guard, lambda: self.show(GUARD, "ActiveState") == "failed")

    def expect_guard(self) -> None:
        pid = self.pid(GUARD)
        try:
            # The exit status only says whether all VMs are calm.
            report = json.loads(self.attempt(PROGRAM, "guard", "status", "--json", "--config", config_of(pid))[1])
        except (OSError, ValueError):
            report = {}
        if report.get("pid") != pid:
            raise Failure(f"{GUARD} does not run: {self.last_words(GUARD)}")

    def persist(self, look: Callable[[], T], is_hopeless: Callable[[], bool] = lambda: False) -> T:
        deadline = time.monotonic() + self.module.params["patience"]
        while True:
            is_last = time.monotonic() > deadline or is_hopeless()
            try:
                return look()
            except Failure:
                if is_last:
                    raise
            time.sleep(0.2)


def runs_installed_program(pid: int) -> bool:
    """By the file, since two packages may print the same version."""
    return os.path.exists(PROGRAM) and os.path.samefile(f"/proc/{pid}/exe", PROGRAM)


def config_of(pid: int) -> str:
    """A drop-in may have changed the unit's."""
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        words = os.fsdecode(file.read()).split("\0")
    for word, following in zip(words, words[1:]):
        if word in ("-c", "--config"):
            return following
        if word.startswith("--config="):
            return word.split("=", 1)[1]
    return CONFIG
