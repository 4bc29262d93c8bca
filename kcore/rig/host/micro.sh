# shellcheck shell=sh
if [ "${mode:?}" = kcore ]; then
    /kcore-vmm --pin /share/micro.img </dev/null
else
    /kcore-vmm --pin --kvm /share/micro.img </dev/null
fi
