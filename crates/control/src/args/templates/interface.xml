  <interface type='vhostuser'>
    <mac address='{mac}'/>
{source}    <model type='virtio'/>
    <driver queues='{queues}' rx_queue_size='{rx_queue_size}'{packed}/>
    <alias name='ua-{id}'/>
  </interface>
