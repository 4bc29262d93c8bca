---
# meta/argument_specs.yml describes these, and skvm_guard, which has no default.
skvm_package: ""
skvm_version: ""
skvm_config: ""
skvm_allow_restart: false
skvm_allow_rdma_break: false
skvm_patience_seconds: 60
skvm_audit_dir: "{{ lookup('ansible.builtin.env', 'PWD') | default('.', true) }}"
skvm_audit_fail_on: high
