<memoryBacking>{hugepages}
  <source type='memfd'/>
  <access mode='shared'/>{allocation}
</memoryBacking>
