# Alerts for hosts that run skvm. They expect the scrape job to be called skvm.
# critical: guests are without a device or a protection now. warning: look today. info: no hurry.
groups:
  - name: skvm-daemon
    rules:
      - alert: SkvmDown
        expr: up{job="skvm"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: skvm on {{ $labels.instance }} does not answer. If it is down, its guests' disks stall.
          cure: Read `systemctl status skvm` there. If it runs, check `listen` in [metrics], and the firewall.

      # An upgrade resets the counters too, and so does taking it back.
      - alert: SkvmKeepsRestarting
        expr: resets(skvm_manager_samples_total[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: skvm on {{ $labels.instance }} has started {{ $value }} times in 15 minutes.
          cure: Look for a crash or a watchdog timeout in `journalctl -u skvm`.

      - alert: SkvmManagerStopped
        expr: skvm_manager_up == 0
        labels: {severity: warning}
        annotations:
          summary: A bug has stopped the manager on {{ $labels.instance }}. I/O goes on with the fewest I/O cores.
          cure: Report the line that `skvm status` shows, and restart the daemon.

      - alert: SkvmPlacementStopped
        expr: skvm_placement_up == 0
        labels: {severity: critical}
        annotations:
          summary: A bug has stopped placement on {{ $labels.instance }}. No constraint keeps VMs apart.
          cure: Report the line that `skvm status` shows, and restart the daemon.

      - alert: SkvmConstraintUnmet
        expr: skvm_unmet_constraints > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A constraint on placement is broken on {{ $labels.instance }}.
          cure: Run `skvm placement` for the cause. Loosen a pin, or move a VM to another host.

      - alert: SkvmIoCoresFull
        expr: >-
          avg without (cpu) (rate(skvm_io_core_busy_seconds_total[5m])) > 0.9
          and skvm_io_cores >= skvm_manager_max_io_cores
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The I/O cores of {{ $labels.instance }} are {{ $value | humanizePercentage }} busy, and no more are allowed.
          cure: Raise `max` in [cores], or find the busiest device with `skvm top` and limit or move it.

      # A device that its own limit holds back is meant to wait.
      - alert: SkvmDelayAboveTarget
        expr: >-
          rate(skvm_device_queueing_delay_seconds_sum[5m]) / rate(skvm_device_queueing_delay_seconds_count[5m])
          > ignoring (device, kind) group_left () 2 * skvm_manager_target_delay_seconds
          unless rate(skvm_device_holds_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The work of {{ $labels.device }} on {{ $labels.instance }} waits {{ $value | humanizeDuration }}, over twice the target.
          cure: Raise `max` in [cores], or the device's `weight`. `skvm status` has the manager's reasons.

      - alert: SkvmVersionsDiffer
        expr: count by (job) (count by (job, version) (skvm_build_info)) > 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: The hosts have run {{ $value }} versions of skvm for a day.
          cure: Finish the upgrade, or take it back. `skvm_build_info` says which host runs which.

  - name: skvm-devices
    rules:
      - alert: SkvmDeviceFailed
        expr: skvm_device_state{state="failed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The device {{ $labels.device }} on {{ $labels.instance }} is not being served.
          cure: Run `skvm status` there. The reason and its cure are below the table.

      - alert: SkvmDevicePaused
        expr: skvm_device_state{state="paused"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The requests of {{ $labels.device }} on {{ $labels.instance }} have waited for five minutes.
          cure: Run `skvm status` for the reason. Mend full or failing storage, and run `skvm device resume`.

      - alert: SkvmDiskErrors
        expr: increase(skvm_disk_errors_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Requests to the disk {{ $labels.device }} on {{ $labels.instance }} have failed or been refused.
          cure: Read `journalctl -u skvm` and `dmesg`. If the storage is sound, the guest sends bad requests.

      - alert: SkvmDeviceMisused
        expr: increase(skvm_device_faults_total[10m]) + increase(skvm_device_protocol_errors_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The guest or the QEMU of {{ $labels.device }} on {{ $labels.instance }} has broken the protocol.
          cure: Read `journalctl -u skvm`. Its driver is faulty or hostile. Other guests are not affected.

      - alert: SkvmReceiverOverrun
        expr: >-
          rate(skvm_net_dropped_packets_total{direction="receive", reason="full"}[5m])
          > ignoring (reason) 10 + 0.01 * rate(skvm_net_packets_total{direction="receive"}[5m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: For want of buffers, {{ $labels.device }} on {{ $labels.instance }} loses {{ $value | humanize }} frames a second.
          cure: Give the guest more `queues` or vCPUs, or limit its senders.

      - alert: SkvmFramesRefused
        expr: rate(skvm_net_dropped_packets_total{reason=~"spoofed|vlan|oversize|malformed"}[5m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Frames of {{ $labels.device }} on {{ $labels.instance }} are dropped as {{ $labels.reason }}.
          cure: If they are legitimate, correct the NIC's `mac`, `allowed_macs`, `trunk` or `mtu`.

      - alert: SkvmFabricDown
        expr: skvm_fabric_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The RDMA fabric of {{ $labels.instance }} lacks its secret or its port.
          cure: Run `skvm status` there. Mend `secret_file`, or free the port. The daemon keeps trying.

      - alert: SkvmFabricLinkDown
        expr: skvm_fabric_link_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Guests on {{ $labels.instance }} cannot reach those on {{ $labels.peer }} by RDMA.
          cure: Run `skvm status` for the reason. Check the peer's daemon, its secret and the firewall.

  - name: skvm-guards
    rules:
      # Nothing says that a host should have a guard, but that it had one.
      - alert: SkvmGuardStopped
        expr: skvm_guard_up == 0 and max_over_time(skvm_guard_up[7d]) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The guard on {{ $labels.instance }} has stopped.
          cure: Read `systemctl status skvm-guard` there. If it is meant to be off, silence this for a week.

      - alert: SkvmFloodNotHeld
        expr: skvm_guard_function_state{state="flooding"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The virtual function {{ $labels.function }} on {{ $labels.instance }} is flooded, and nothing holds its VM back.
          cure: Run `skvm guard status` for the cause. Correct its `action`, `address` or `vm`, or stop the VM.

      - alert: SkvmFloodThrottled
        expr: skvm_guard_function_state{state="throttled"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The VM that floods {{ $labels.function }} on {{ $labels.instance }} has been throttled for five minutes.
          cure: Its neighbours are safe. If its load is legal, run `skvm guard calibrate` and raise its limits.

      - alert: SkvmFunctionUnwatched
        expr: skvm_guard_function_state{state="unknown"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The guard on {{ $labels.instance }} cannot count the writes to {{ $labels.function }}.
          cure: Run `skvm guard status` for the counter's fault. If it shows none, restart the guard.

      # A suspect may be cleared between two scrapes, and the first scrape of a VM may have its alarm already.
      - alert: SkvmCacheSuspect
        expr: >-
          max without (state) (skvm_guard_cache_vm_state{state="suspect"}) == 1
          or increase(skvm_guard_cache_alarms_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The VM {{ $labels.vm }} on {{ $labels.instance }} may be spying through the cache.
          cure: Run `skvm guard status` for the evidence and the response. Move it away from protected VMs.

      - alert: SkvmCacheExposed
        expr: skvm_guard_cache_exposed_vms > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: On {{ $labels.instance }}, no response shuts the cache channel to a protected VM.
          cure: Run `skvm guard status` for what each response lacks. Allow more `responses`, or move the VM.

      - alert: SkvmCacheGuardBlind
        expr: skvm_guard_cache_blind == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The cache guard on {{ $labels.instance }} watches no VM.
          cure: Run `skvm guard status`. Restart a guard that hangs. Without hardware counters, only the mode proactive protects.

      - alert: SkvmGuardHookFails
        expr: increase(skvm_guard_cache_hook_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The cache guard's hook on {{ $labels.instance }} has missed an event.
          cure: Read `journalctl -u skvm-guard`, and mend the hook.

  # From `skvm audit --prometheus`, by way of the node exporter's textfile collector.
  - name: skvm-audit
    rules:
      - alert: SkvmAuditFails
        expr: skvm_audit_failing_findings > 0
        labels: {severity: warning}
        annotations:
          summary: The audit of {{ $labels.instance }} has findings that meet its --fail-on.
          cure: Run `skvm audit` there. Mend each finding as it says, or waive it with a reason.

      - alert: SkvmAuditStale
        expr: time() - skvm_audit_timestamp_seconds > 2 * 86400
        labels: {severity: info}
        annotations:
          summary: The last audit of {{ $labels.instance }} is over two days old.
          cure: Run `skvm audit --prometheus` there every day, or remove its file.
