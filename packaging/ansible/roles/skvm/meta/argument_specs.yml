---
argument_specs:
  main:
    short_description: Install skvm where it is absent, deploy its config, and run its units
    options:
      skvm_package: &package
        type: path
        description: The file that make deb has built, on the controller.
      skvm_version: &version
        type: str
        description: Instead of that, the version to take from the hosts' own apt sources.
      skvm_config:
        type: path
        description: The config, on the controller; a template if it ends in .j2. Without it, a host keeps its own.
      skvm_guard:
        type: bool
        description: Whether the guard runs. Without it, the guard stays as it is.
      skvm_allow_restart:
        type: bool
        description: Restart the daemon for keys that a reload cannot change.
      skvm_allow_rdma_break: &rdma
        type: bool
        description: Upgrade or restart a daemon even though that breaks its guests' RDMA connections.
      skvm_patience_seconds: &patience
        type: int
        description: How long a device, a guard or an audit may take.
  upgrade:
    short_description: Install another version, and see that it serves every device that ran
    options:
      skvm_package: *package
      skvm_version: *version
      skvm_allow_rdma_break: *rdma
      skvm_patience_seconds: *patience
  audit:
    short_description: Gather the hosts' audits into one report on the controller
    options:
      skvm_audit_dir:
        type: path
        description: The folder of skvm-audit.txt and skvm-audit.json.
      skvm_audit_fail_on:
        type: str
        choices: [low, medium, high, critical, never]
        description: Fail on a finding that is this grave, or graver.
      skvm_patience_seconds: *patience
