---
# A host that fails here stays in the play, so that the report names it.
- name: Audit each host
  ansible.builtin.command:
    argv: [timeout, --kill-after=5, "{{ skvm_patience_seconds }}", /usr/bin/skvm, audit, --json, --fail-on=never]
  register: skvm_audit
  changed_when: false
  check_mode: false
  ignore_errors: true
  ignore_unreachable: true

- name: Report
  run_once: true # noqa: run-once
  delegate_to: localhost
  vars:
    ansible_become: false
  block:
    - name: Put the audits together
      ansible.builtin.set_fact:
        skvm_report: "{{ ansible_play_hosts_all | skvm_fleet_report(hostvars, skvm_audit_fail_on) }}"

    - name: Write the report
      ansible.builtin.template:
        src: "{{ item }}.j2"
        dest: "{{ skvm_audit_dir }}/{{ item }}"
        # It tells a reader where each host is weak.
        mode: "0600"
      loop: [skvm-audit.json, skvm-audit.txt]
      changed_when: false

    - name: Judge the fleet
      ansible.builtin.assert:
        that: skvm_report.passed
        msg: "{{ skvm_verdict }}"
        success_msg: "{{ skvm_verdict }}"
      vars:
        skvm_verdict: >-
          {{ lookup('ansible.builtin.template', 'summary.j2') | trim }}
          {{ 'A check writes no report.' if ansible_check_mode else 'See ' ~ skvm_audit_dir ~ '/skvm-audit.txt.' }}
