"""Puts the hosts' audits together. A host is trusted for its own entry, and for nothing else."""

import json
import time
from collections.abc import Callable
from typing import Any

from ansible.utils.unsafe_proxy import wrap_var

SCHEMA = 1
# The gravest first.
SEVERITIES = ["critical", "high", "medium", "low"]
# What tells one finding of the fleet from another.
IDENTITY = ["severity", "status", "id", "subject", "reason"]
# The exit statuses of timeout(1).
TOO_LATE = (124, 137)
ABSENT = 127
LONGEST_REASON = 500


class NotAudited(Exception):
    """Why a host has no audit."""


def parse(text: str) -> dict[str, Any]:
    """One host's `skvm audit --json`, with all that the report relies on."""
    try:
        audit: dict[str, Any] = json.loads(text)
        if audit["schema"] != SCHEMA:
            raise NotAudited(f"its audit has schema {audit['schema']!r}; use the role of that version of skvm")
        if not all(isinstance(audit[key], list) for key in ("findings", "waived", "notes")):
            raise ValueError("a list is something else")
        for finding in audit["findings"]:
            SEVERITIES.index(finding["severity"])
            if not all(isinstance(finding[key], (str, type(None))) for key in IDENTITY):
                raise ValueError("a finding's text is something else")
            if not isinstance(weight(finding), int) or weight(finding) < 1:
                raise ValueError("a finding has no pairs")
        # What cannot be written must not cost the other hosts their report.
        json.dumps(audit, indent=1, allow_nan=False, ensure_ascii=False).encode()
        check_depth(audit, 16)
        return audit
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise NotAudited(f"what it printed is no audit ({error!r}); run `skvm audit --json` there") from error


def check_depth(value: object, most: int) -> None:
    if most == 0:
        raise ValueError("it is nested too deeply")
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else []:
        check_depth(item, most - 1)


def weight(finding: dict[str, Any]) -> Any:
    """As in one host's report, each pair of tenants counts."""
    return finding.get("pairs", 1)


def audit_of(result: dict[str, Any]) -> dict[str, Any]:
    if result.get("rc") == ABSENT:
        raise NotAudited("skvm is not installed; run deploy.yml")
    if result.get("rc") in TOO_LATE:
        raise NotAudited("the audit took too long; raise skvm_patience_seconds")
    if result.get("rc") != 0 or "stdout" not in result:
        said = (result.get(key) for key in ("stderr", "module_stderr", "msg"))
        raise NotAudited(next(filter(None, said), "it gave no answer"))
    return parse(result["stdout"])


def entry(name: str, result: dict[str, Any]) -> dict[str, Any]:
    try:
        audit = audit_of(result)
    except NotAudited as why:
        state = "unreachable" if result.get("unreachable") else "failed"
        return {"name": name, "state": state, "reason": str(why).strip()[:LONGEST_REASON], "counts": None, "audit": None}
    counts = {it: sum(weight(f) for f in audit["findings"] if f["severity"] == it) for it in SEVERITIES}
    return {"name": name, "state": "audited", "reason": None, "counts": counts, "audit": audit}


def merge(hosts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each finding once, with the hosts that have it: the gravest first, then the most widespread."""
    names: dict[tuple[Any, ...], set[str]] = {}
    for host in hosts:
        for finding in host["audit"]["findings"]:
            names.setdefault(tuple(finding[key] for key in IDENTITY), set()).add(host["name"])
    findings = [dict(zip(IDENTITY, identity), hosts=sorted(on)) for identity, on in names.items()]
    return sorted(findings, key=lambda it: (SEVERITIES.index(it["severity"]), it["status"] != "confirmed", -len(it["hosts"])))


def fleet_report(names: list[str], hostvars: dict[str, Any], fail_on: str) -> Any:
    """The document of skvm-audit.json."""
    hosts = [entry(name, hostvars[name].get("skvm_audit", {})) for name in sorted(names)]
    # A host without an audit may be the worst of all.
    hosts.sort(key=lambda it: (it["audit"] is not None, [-count for count in (it["counts"] or {}).values()]))
    audited = [it for it in hosts if it["audit"]]
    counts = {severity: sum(it["counts"][severity] for it in audited) for severity in SEVERITIES}
    failing = [] if fail_on == "never" else SEVERITIES[: SEVERITIES.index(fail_on) + 1]
    report = {
        "schema": SCHEMA,
        "time": int(time.time()),
        "passed": len(audited) == len(hosts) and not any(counts[it] for it in failing),
        "counts": counts,
        "hosts": hosts,
        "findings": merge(audited),
    }
    # Or Ansible would take a VM's name for a template.
    return wrap_var(report)


def printable(text: object) -> Any:
    """One line, with nothing that a terminal would act on."""
    return wrap_var("".join(it if it.isprintable() else it.encode("unicode_escape").decode() for it in str(text)))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"skvm_fleet_report": fleet_report, "skvm_printable": printable}
