  <qemu:device alias='ua-{id}'>
    <qemu:frontend>
      <qemu:property name='ctrl_guest_offloads' type='bool' value='false'/>{merging}{mtu}{vectors}
    </qemu:frontend>
  </qemu:device>
