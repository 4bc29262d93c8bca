---
- name: Install skvm where it is absent, and deploy its config
  hosts: skvm
  become: true
  gather_facts: false
  # A config that fails on the first host reaches no other.
  serial: [1, 100%]
  any_errors_fatal: true
  tasks:
    - name: Wait for this host's turn
      ansible.builtin.import_role:
        name: skvm
        tasks_from: turn

    - name: Deploy to this host
      ansible.builtin.import_role:
        name: skvm

    - name: Let the next host begin
      ansible.builtin.set_fact:
        skvm_done: true
