---
- name: See that one package is named
  ansible.builtin.assert:
    that: (skvm_package is truthy) != (skvm_version is truthy)
    fail_msg: Set either skvm_package, to the file that make deb has built, or skvm_version, to one in the hosts' apt sources.
    quiet: true

- name: Copy the package
  ansible.builtin.copy:
    src: "{{ skvm_package }}"
    dest: /var/cache/skvm.deb
    owner: root
    mode: "0644"
  register: skvm_copy
  when: skvm_package is truthy

# Its postinst hands each running daemon over, and restarts none.
- name: Install that file
  ansible.builtin.apt:
    deb: /var/cache/skvm.deb
    allow_downgrade: true
    install_recommends: false
  # A check has not copied it.
  when: skvm_package is truthy and not (ansible_check_mode and skvm_copy is changed)

- name: Refresh apt's lists
  ansible.builtin.apt:
    update_cache: true
  changed_when: false
  when: skvm_version is truthy

- name: Install that version
  ansible.builtin.apt:
    name: skvm={{ skvm_version }}
    allow_downgrade: true
    install_recommends: false
  when: skvm_version is truthy
