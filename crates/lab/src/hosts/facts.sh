# shellcheck shell=sh disable=SC2086
# Prints what the audit reads of a host's CPU and kernel, each line after its file's name.
cpu=/sys/devices/system/cpu
sed -n '/^$/q; s|^|/proc/cpuinfo:|p' /proc/cpuinfo
grep -sH '' /proc/cmdline /sys/kernel/realtime /sys/kernel/mm/ksm/run \
    /sys/kernel/mm/transparent_hugepage/enabled /sys/devices/virtual/workqueue/cpumask \
    /proc/sys/kernel/hostname /proc/sys/kernel/osrelease /proc/sys/kernel/version \
    /proc/sys/kernel/arch /proc/sys/kernel/unprivileged_bpf_disabled /proc/sys/kernel/sched_rt_*_us \
    /proc/sys/kernel/numa_balancing /proc/sys/kernel/timer_migration \
    /proc/irq/default_smp_affinity /proc/irq/*/*_list /sys/kernel/irq/*/actions \
    $cpu/online $cpu/present $cpu/possible $cpu/isolated $cpu/nohz_full \
    $cpu/smt/* $cpu/vulnerabilities/* $cpu/cpu*/topology/*_list $cpu/cpu*/topology/*_id \
    $cpu/cpu*/cache/index*/level $cpu/cpu*/cache/index*/type $cpu/cpu*/cache/index*/size \
    $cpu/cpu*/cache/index*/shared_cpu_list $cpu/cpu*/cpufreq/scaling_governor \
    /sys/devices/system/node/node*/cpulist /sys/module/kvm*/parameters/* || :
