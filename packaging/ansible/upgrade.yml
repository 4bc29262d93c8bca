---
- name: Upgrade skvm under its guests, host by host
  hosts: skvm
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Wait for this host's turn
      ansible.builtin.import_role:
        name: skvm
        tasks_from: turn

    - name: Upgrade this host
      ansible.builtin.import_role:
        name: skvm
        tasks_from: upgrade

    - name: Let the next host begin
      ansible.builtin.set_fact:
        skvm_done: true
