---
# A play without hosts succeeds, which would read as a clean fleet.
- name: Make sure that there is something to audit
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Look for the group skvm
      ansible.builtin.assert:
        that: groups.skvm | default([]) | length > 0
        fail_msg: The inventory has no host in the group skvm. Add that group, or name another inventory with -i.
        quiet: true

- name: Gather the hosts' audits into one report
  hosts: skvm
  become: true
  gather_facts: false
  tasks:
    - name: Audit the fleet
      ansible.builtin.import_role:
        name: skvm
        tasks_from: audit
