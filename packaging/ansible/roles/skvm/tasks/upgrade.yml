---
- name: Note what runs
  skvm_info:
  register: skvm_before

- name: Spare the guests' RDMA connections
  when: skvm_adapters | length > 0 and not skvm_allow_rdma_break | bool
  vars:
    skvm_adapters: "{{ skvm_before.daemons | map(attribute='rdma') | flatten }}"
  block:
    - name: See whether the package differs
      ansible.builtin.copy:
        src: "{{ skvm_package }}"
        dest: /var/cache/skvm.deb
        owner: root
        mode: "0644"
      check_mode: true
      register: skvm_difference
      when: skvm_package is truthy

    - name: Refuse to break them
      ansible.builtin.fail:
        msg: >-
          An upgrade would break the RDMA connections of {{ skvm_adapters | join(', ') }}, so nothing has changed.
          Stop those guests, or set skvm_allow_rdma_break.
      when: >-
        skvm_difference is changed or skvm_version | default(skvm_before.copied, true) | string != skvm_before.version
        or skvm_before.daemons | rejectattr('current') | list | length > 0

- name: Install the package
  ansible.builtin.import_tasks: package.yml

- name: See that the new program runs, and serves every device that ran
  skvm_takeover:
    before: "{{ skvm_before.daemons }}"
    patience: "{{ skvm_patience_seconds }}"
