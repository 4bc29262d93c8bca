# For `promtool test rules`. In each case one alert fires for the host "bad". No other alert
# fires, and none for the other hosts, which come close. A series has one value a minute.
rule_files: [skvm.rules.yml]
tests:
  - name: a daemon that does not answer, but not one missed scrape or another job
    interval: 1m
    input_series:
      - {series: 'up{job="skvm", instance="bad"}', values: 0x30}
      - {series: 'up{job="skvm", instance="good"}', values: 1x30}
      - {series: 'up{job="skvm", instance="brief"}', values: 1x29 0}
      - {series: 'up{job="node", instance="other"}', values: 0x30}
    promql_expr_test:
      - <<: &firing {eval_time: 30m, expr: 'count by (alertname, instance) (ALERTS{alertstate="firing"})'}
        exp_samples: [{labels: '{alertname="SkvmDown", instance="bad"}', value: 1}]

  - name: three starts, but not an upgrade that is taken back
    interval: 1m
    input_series:
      - {series: 'skvm_manager_samples_total{job="skvm", instance="bad"}', values: 9x20 1 9 1 9 1 9x4}
      - {series: 'skvm_manager_samples_total{job="skvm", instance="upgraded"}', values: 9x20 1 9 1 9x6}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmKeepsRestarting", instance="bad"}', value: 1}]

  - name: a stopped manager
    interval: 1m
    input_series:
      - {series: 'skvm_manager_up{job="skvm", instance="bad"}', values: 0x30}
      - {series: 'skvm_manager_up{job="skvm", instance="good"}', values: 1x30}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmManagerStopped", instance="bad"}', value: 1}]

  - name: stopped placement
    interval: 1m
    input_series:
      - {series: 'skvm_placement_up{job="skvm", instance="bad"}', values: 0x30}
      - {series: 'skvm_placement_up{job="skvm", instance="good"}', values: 1x30}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmPlacementStopped", instance="bad"}', value: 1}]

  - name: a constraint that stays broken
    interval: 1m
    input_series:
      - {series: 'skvm_unmet_constraints{job="skvm", instance="bad"}', values: 1x30}
      - {series: 'skvm_unmet_constraints{job="skvm", instance="good"}', values: 0x30}
      - {series: 'skvm_unmet_constraints{job="skvm", instance="brief"}', values: 0x25 1x4}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmConstraintUnmet", instance="bad"}', value: 1}]

  - name: full cores, but not while another may be added
    interval: 1m
    input_series:
      - {series: 'skvm_io_core_busy_seconds_total{job="skvm", instance="bad", cpu="1"}', values: 0+57x30}
      - {series: 'skvm_io_cores{job="skvm", instance="bad"}', values: 1x30}
      - {series: 'skvm_manager_max_io_cores{job="skvm", instance="bad"}', values: 1x30}
      - {series: 'skvm_io_core_busy_seconds_total{job="skvm", instance="may-grow", cpu="1"}', values: 0+57x30}
      - {series: 'skvm_io_cores{job="skvm", instance="may-grow"}', values: 1x30}
      - {series: 'skvm_manager_max_io_cores{job="skvm", instance="may-grow"}', values: 2x30}
      - {series: 'skvm_io_core_busy_seconds_total{job="skvm", instance="has-room", cpu="1"}', values: 0+51x30}
      - {series: 'skvm_io_cores{job="skvm", instance="has-room"}', values: 1x30}
      - {series: 'skvm_manager_max_io_cores{job="skvm", instance="has-room"}', values: 1x30}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmIoCoresFull", instance="bad"}', value: 1}]

  - name: a long delay, but not under a limit, when idle or without a target
    interval: 1m
    input_series:
      - {series: 'skvm_device_queueing_delay_seconds_sum{job="skvm", instance="bad", device="n", kind="net"}', values: 0+1.1x30}
      - {series: 'skvm_device_queueing_delay_seconds_count{job="skvm", instance="bad", device="n", kind="net"}', values: 0+10000x30}
      - {series: 'skvm_device_holds_total{job="skvm", instance="bad", device="n", kind="net"}', values: 0+0x30}
      - {series: 'skvm_manager_target_delay_seconds{job="skvm", instance="bad"}', values: 0.00005x30}
      - {series: 'skvm_device_queueing_delay_seconds_sum{job="skvm", instance="near", device="n", kind="net"}', values: 0+0.9x30}
      - {series: 'skvm_device_queueing_delay_seconds_count{job="skvm", instance="near", device="n", kind="net"}', values: 0+10000x30}
      - {series: 'skvm_device_holds_total{job="skvm", instance="near", device="n", kind="net"}', values: 0+0x30}
      - {series: 'skvm_manager_target_delay_seconds{job="skvm", instance="near"}', values: 0.00005x30}
      - {series: 'skvm_device_queueing_delay_seconds_sum{job="skvm", instance="limited", device="n", kind="net"}', values: 0+9x30}
      - {series: 'skvm_device_queueing_delay_seconds_count{job="skvm", instance="limited", device="n", kind="net"}', values: 0+10000x30}
      - {series: 'skvm_device_holds_total{job="skvm", instance="limited", device="n", kind="net"}', values: 0+1x30}
      - {series: 'skvm_manager_target_delay_seconds{job="skvm", instance="limited"}', values: 0.00005x30}
      - {series: 'skvm_device_queueing_delay_seconds_sum{job="skvm", instance="idle", device="n", kind="net"}', values: 0+0x30}
      - {series: 'skvm_device_queueing_delay_seconds_count{job="skvm", instance="idle", device="n", kind="net"}', values: 0+0x30}
      - {series: 'skvm_device_holds_total{job="skvm", instance="idle", device="n", kind="net"}', values: 0+0x30}
      - {series: 'skvm_manager_target_delay_seconds{job="skvm", instance="idle"}', values: 0.00005x30}
      - {series: 'skvm_device_queueing_delay_seconds_sum{job="skvm", instance="no-target", device="n", kind="net"}', values: 0+9x30}
      - {series: 'skvm_device_queueing_delay_seconds_count{job="skvm", instance="no-target", device="n", kind="net"}', values: 0+10000x30}
      - {series: 'skvm_device_holds_total{job="skvm", instance="no-target", device="n", kind="net"}', values: 0+0x30}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmDelayAboveTarget", instance="bad"}', value: 1}]

  - name: a device that stays failed
    interval: 1m
    input_series:
      - {series: 'skvm_device_state{job="skvm", instance="bad", device="d", kind="disk", state="failed"}', values: 1x30}
      - {series: 'skvm_device_state{job="skvm", instance="good", device="d", kind="disk", state="failed"}', values: 0x30}
      - {series: 'skvm_device_state{job="skvm", instance="brief", device="d", kind="disk", state="failed"}', values: 0x29 1}
      - {series: 'skvm_device_state{job="skvm", instance="good", device="d", kind="disk", state="waiting"}', values: 1x30}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmDeviceFailed", instance="bad"}', value: 1}]

  - name: a device that stays paused
    interval: 1m
    input_series:
      - {series: 'skvm_device_state{job="skvm", instance="bad", device="d", kind="disk", state="paused"}', values: 1x30}
      - {series: 'skvm_device_state{job="skvm", instance="good", device="d", kind="disk", state="paused"}', values: 0x30}
      - {series: 'skvm_device_state{job="skvm", instance="brief", device="d", kind="disk", state="paused"}', values: 0x25 1x4}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmDevicePaused", instance="bad"}', value: 1}]

  - name: a new error of a disk
    interval: 1m
    input_series:
      - {series: 'skvm_disk_errors_total{job="skvm", instance="bad", device="d", kind="disk"}', values: 0x25 1x4}
      - {series: 'skvm_disk_errors_total{job="skvm", instance="long-ago", device="d", kind="disk"}', values: 0 7x29}
      - {series: 'skvm_disk_errors_total{job="skvm", instance="restarted", device="d", kind="disk"}', values: 7x25 0x4}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmDiskErrors", instance="bad"}', value: 1}]

  - name: a newly broken ring
    interval: 1m
    input_series:
      - {series: 'skvm_device_faults_total{job="skvm", instance="bad", device="d", kind="disk"}', values: 0x25 1x4}
      - {series: 'skvm_device_faults_total{job="skvm", instance="long-ago", device="d", kind="disk"}', values: 0 7x29}
      - {series: 'skvm_device_faults_total{job="skvm", instance="restarted", device="d", kind="disk"}', values: 7x25 0x4}
      - {series: 'skvm_device_protocol_errors_total{job="skvm", instance="bad", device="d", kind="disk"}', values: 0x30}
      - {series: 'skvm_device_protocol_errors_total{job="skvm", instance="long-ago", device="d", kind="disk"}', values: 0x30}
      - {series: 'skvm_device_protocol_errors_total{job="skvm", instance="restarted", device="d", kind="disk"}', values: 0x30}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmDeviceMisused", instance="bad"}', value: 1}]

  - name: a front end that misbehaves
    interval: 1m
    input_series:
      - {series: 'skvm_device_faults_total{job="skvm", instance="bad", device="d", kind="disk"}', values: 0x30}
      - {series: 'skvm_device_protocol_errors_total{job="skvm", instance="bad", device="d", kind="disk"}', values: 0x25 1x4}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmDeviceMisused", instance="bad"}', value: 1}]

  - name: a loss of 2%, but not of 0.5%, of a few frames, or to a NIC that is down
    interval: 1m
    input_series:
      - {series: 'skvm_net_dropped_packets_total{job="skvm", instance="bad", device="n", kind="net", direction="receive", reason="full"}', values: 0+12000x30}
      - {series: 'skvm_net_packets_total{job="skvm", instance="bad", device="n", kind="net", direction="receive"}', values: 0+600000x30}
      - {series: 'skvm_net_dropped_packets_total{job="skvm", instance="slight", device="n", kind="net", direction="receive", reason="full"}', values: 0+3000x30}
      - {series: 'skvm_net_packets_total{job="skvm", instance="slight", device="n", kind="net", direction="receive"}', values: 0+600000x30}
      - {series: 'skvm_net_dropped_packets_total{job="skvm", instance="few", device="n", kind="net", direction="receive", reason="full"}', values: 0+300x30}
      - {series: 'skvm_net_packets_total{job="skvm", instance="few", device="n", kind="net", direction="receive"}', values: 0+300x30}
      - {series: 'skvm_net_dropped_packets_total{job="skvm", instance="off", device="n", kind="net", direction="receive", reason="down"}', values: 0+12000x30}
      - {series: 'skvm_net_packets_total{job="skvm", instance="off", device="n", kind="net", direction="receive"}', values: 0+0x30}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmReceiverOverrun", instance="bad"}', value: 1}]

  - name: steady spoofing, but not a stray frame or broadcasts to nobody
    interval: 1m
    input_series:
      - {series: 'skvm_net_dropped_packets_total{job="skvm", instance="bad", device="n", kind="net", direction="transmit", reason="spoofed"}', values: 0+120x30}
      - {series: 'skvm_net_dropped_packets_total{job="skvm", instance="stray", device="n", kind="net", direction="transmit", reason="spoofed"}', values: 0+1x30}
      - {series: 'skvm_net_dropped_packets_total{job="skvm", instance="alone", device="n", kind="net", direction="transmit", reason="no_route"}', values: 0+120x30}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmFramesRefused", instance="bad"}', value: 1}]

  - name: a fabric that stays down
    interval: 1m
    input_series:
      - {series: 'skvm_fabric_up{job="skvm", instance="bad"}', values: 0x30}
      - {series: 'skvm_fabric_up{job="skvm", instance="good"}', values: 1x30}
      - {series: 'skvm_fabric_up{job="skvm", instance="brief"}', values: 1x28 0x1}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmFabricDown", instance="bad"}', value: 1}]

  - name: a link that stays down
    interval: 1m
    input_series:
      - {series: 'skvm_fabric_link_up{job="skvm", instance="bad", peer="p"}', values: 0x30}
      - {series: 'skvm_fabric_link_up{job="skvm", instance="good", peer="p"}', values: 1x30}
      - {series: 'skvm_fabric_link_up{job="skvm", instance="brief", peer="p"}', values: 1x25 0x4}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmFabricLinkDown", instance="bad"}', value: 1}]

  - name: a guard that has gone, but not a restart or a host that never had one
    interval: 1m
    input_series:
      - {series: 'skvm_guard_up{job="skvm", instance="bad"}', values: 1 0x29}
      - {series: 'skvm_guard_up{job="skvm", instance="never"}', values: 0x30}
      - {series: 'skvm_guard_up{job="skvm", instance="brief"}', values: 1x28 0 0}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmGuardStopped", instance="bad"}', value: 1}]

  - name: a flood that goes on
    interval: 1m
    input_series:
      - {series: 'skvm_guard_function_state{job="skvm", instance="bad", function="vf0", state="flooding"}', values: 1x30}
      - {series: 'skvm_guard_function_state{job="skvm", instance="good", function="vf0", state="flooding"}', values: 0x30}
      - {series: 'skvm_guard_function_state{job="skvm", instance="brief", function="vf0", state="flooding"}', values: 0x29 1}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmFloodNotHeld", instance="bad"}', value: 1}]

  - name: a throttle that goes on
    interval: 1m
    input_series:
      - {series: 'skvm_guard_function_state{job="skvm", instance="bad", function="vf0", state="throttled"}', values: 1x30}
      - {series: 'skvm_guard_function_state{job="skvm", instance="good", function="vf0", state="throttled"}', values: 0x30}
      - {series: 'skvm_guard_function_state{job="skvm", instance="brief", function="vf0", state="throttled"}', values: 0x25 1x4}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmFloodThrottled", instance="bad"}', value: 1}]

  - name: a counter that stays unsound
    interval: 1m
    input_series:
      - {series: 'skvm_guard_function_state{job="skvm", instance="bad", function="vf0", state="unknown"}', values: 1x30}
      - {series: 'skvm_guard_function_state{job="skvm", instance="good", function="vf0", state="unknown"}', values: 0x30}
      - {series: 'skvm_guard_function_state{job="skvm", instance="brief", function="vf0", state="unknown"}', values: 0x25 1x4}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmFunctionUnwatched", instance="bad"}', value: 1}]

  - name: a suspect
    interval: 1m
    input_series:
      - {series: 'skvm_guard_cache_vm_state{job="skvm", instance="bad", vm="v", pid="7", state="suspect"}', values: 1x30}
      - {series: 'skvm_guard_cache_vm_state{job="skvm", instance="good", vm="v", pid="7", state="suspect"}', values: 0x30}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmCacheSuspect", instance="bad"}', value: 1}]

  - name: an alarm between two scrapes
    interval: 1m
    input_series:
      - {series: 'skvm_guard_cache_alarms_total{job="skvm", instance="bad", vm="v", pid="7"}', values: 0x25 1x4}
      - {series: 'skvm_guard_cache_alarms_total{job="skvm", instance="long-ago", vm="v", pid="7"}', values: 0 7x29}
      - {series: 'skvm_guard_cache_alarms_total{job="skvm", instance="restarted", vm="v", pid="7"}', values: 7x25 0x4}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmCacheSuspect", instance="bad"}', value: 1}]

  - name: a protected VM that stays exposed
    interval: 1m
    input_series:
      - {series: 'skvm_guard_cache_exposed_vms{job="skvm", instance="bad"}', values: 1x30}
      - {series: 'skvm_guard_cache_exposed_vms{job="skvm", instance="good"}', values: 0x30}
      - {series: 'skvm_guard_cache_exposed_vms{job="skvm", instance="brief"}', values: 0x28 1x1}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmCacheExposed", instance="bad"}', value: 1}]

  - name: a guard that stays blind
    interval: 1m
    input_series:
      - {series: 'skvm_guard_cache_blind{job="skvm", instance="bad"}', values: 1x30}
      - {series: 'skvm_guard_cache_blind{job="skvm", instance="good"}', values: 0x30}
      - {series: 'skvm_guard_cache_blind{job="skvm", instance="brief"}', values: 0x20 1x9}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmCacheGuardBlind", instance="bad"}', value: 1}]

  - name: a new failure of the hook
    interval: 1m
    input_series:
      - {series: 'skvm_guard_cache_hook_failures_total{job="skvm", instance="bad"}', values: 0x25 1x4}
      - {series: 'skvm_guard_cache_hook_failures_total{job="skvm", instance="long-ago"}', values: 0 7x29}
      - {series: 'skvm_guard_cache_hook_failures_total{job="skvm", instance="restarted"}', values: 7x25 0x4}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmGuardHookFails", instance="bad"}', value: 1}]

  - name: an audit that fails, but not one that has been mended
    interval: 1m
    input_series:
      - {series: 'skvm_audit_failing_findings{job="node", instance="bad"}', values: 0x29 1}
      - {series: 'skvm_audit_failing_findings{job="node", instance="mended"}', values: 3x29 0}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmAuditFails", instance="bad"}', value: 1}]

  - name: an audit of just over two days ago, but not of just under
    interval: 1m
    input_series:
      - {series: 'skvm_audit_timestamp_seconds{job="node", instance="bad"}', values: -171060x30}
      - {series: 'skvm_audit_timestamp_seconds{job="node", instance="good"}', values: -170940x30}
    promql_expr_test:
      - <<: *firing
        exp_samples: [{labels: '{alertname="SkvmAuditStale", instance="bad"}', value: 1}]

  - name: two versions for a day, but not during an upgrade or after it
    interval: 5m
    input_series:
      - {series: 'skvm_build_info{job="skvm", instance="a", version="1"}', values: 1x300 stale}
      - {series: 'skvm_build_info{job="skvm", instance="a", version="2"}', values: _x301 1x9}
      - {series: 'skvm_build_info{job="skvm", instance="b", version="2"}', values: 1x310}
    alert_rule_test:
      - {eval_time: 23h, alertname: SkvmVersionsDiffer}
      - eval_time: 25h
        alertname: SkvmVersionsDiffer
        exp_alerts:
          - exp_labels: {job: skvm, severity: info}
            exp_annotations:
              summary: The hosts have run 2 versions of skvm for a day.
              cure: Finish the upgrade, or take it back. `skvm_build_info` says which host runs which.
      - {eval_time: 25h30m, alertname: SkvmVersionsDiffer}
