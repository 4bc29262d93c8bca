    <source type='unix' path='{socket}' mode='client'>
      <reconnect enabled='yes' timeout='1'/>
    </source>
