"""Returns the installed `version`, that of the package last `copied`, and the `daemons`. It fails if one does not answer."""

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.skvm_units import Failure, Units


def main() -> None:
    module = AnsibleModule({}, supports_check_mode=True)
    units = Units(module)
    version = units.attempt("dpkg-query", "--show", "--showformat=${Version}", "skvm")[1]
    copied = units.attempt("dpkg-deb", "--field", "/var/cache/skvm.deb", "Version")[1].strip()
    try:
        module.exit_json(version=version, copied=copied, daemons=units.daemons())
    except Failure as failure:
        module.fail_json(msg=f"Nothing has changed, because {failure}")


if __name__ == "__main__":
    main()
