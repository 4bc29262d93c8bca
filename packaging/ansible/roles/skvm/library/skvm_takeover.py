"""Sees that the installed program runs, and serves every device that ran `before`.

The package's own hand-over may fail without failing the installation, and leaves the guard alone.
This never restarts a daemon.
"""

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.skvm_units import GUARD, PROGRAM, Failure, Units, runs_installed_program


def take_over(module: AnsibleModule, units: Units) -> bool:
    is_behind = not all(it["current"] for it in units.persist(units.daemons))
    guard = units.pid(GUARD)
    guard_is_behind = bool(guard) and not runs_installed_program(guard)
    if module.check_mode:
        return is_behind or guard_is_behind
    if is_behind:
        units.run("/usr/libexec/skvm/upgrade-instances")
    version = units.run(PROGRAM, "--version").split()[-1]
    for before in module.params["before"]:
        now = units.await_devices(before["unit"], before["running"])
        if not now["current"] or now["version"] != version:
            raise Failure(f"{now['unit']} runs skvm {now['version']}, and not {PROGRAM}; see its ExecStart")
        if now["pid"] != before["pid"]:
            raise Failure(f"{now['unit']} has crashed or been restarted, though its devices run again; read its log")
    if guard_is_behind:
        units.restart_guard()
    return is_behind or guard_is_behind


def main() -> None:
    arguments = {
        "before": {"type": "list", "elements": "dict", "required": True},
        "patience": {"type": "int", "required": True},
    }
    module = AnsibleModule(arguments, supports_check_mode=True)
    try:
        module.exit_json(changed=take_over(module, Units(module)))
    except (Failure, OSError) as failure:
        module.fail_json(msg=f"The upgrade stops at this host: {failure}")


if __name__ == "__main__":
    main()
