---
- name: See whether skvm is installed
  ansible.builtin.stat:
    path: /usr/bin/skvm
    get_checksum: false
    get_mime: false
    get_attributes: false
  register: skvm_program

# Only upgrade.yml changes a version, since only that goes host by host.
- name: Install the package
  ansible.builtin.import_tasks: package.yml
  when: not skvm_program.stat.exists

- name: Check the config, and put it in force
  skvm_config:
    # In base64, so that it stays as it was saved: UTF-16, say.
    content: >-
      {{ omit if skvm_config is falsy
         else lookup('ansible.builtin.template', skvm_config, convert_data=false) | b64encode if skvm_config is search('[.]j2$')
         else lookup('ansible.builtin.file', skvm_config, rstrip=false) | b64encode }}
    guard: "{{ skvm_guard | default(omit) }}"
    allow_restart: "{{ skvm_allow_restart }}"
    allow_rdma_break: "{{ skvm_allow_rdma_break }}"
    patience: "{{ skvm_patience_seconds }}"
