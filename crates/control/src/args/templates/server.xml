    <source type='unix' path='{socket}' mode='server'/>
