---
# any_errors_fatal ends only the batch of a host that is unreachable, and the next batch begins.
- name: See that the hosts before this one are done
  ansible.builtin.assert:
    that: hostvars[skvm_earlier | last].skvm_done is defined
    fail_msg: "{{ skvm_earlier | last }} is not done, so this host is left alone. Mend that one, or leave it out with --limit."
    quiet: true
  vars:
    skvm_earlier: "{{ ansible_play_hosts_all[: ansible_play_hosts_all.index(ansible_play_batch | first)] }}"
  when: skvm_earlier | length > 0
