extends: default
rules:
  line-length: {max: 170}
  document-start: disable
  comments: {min-spaces-from-content: 1}
