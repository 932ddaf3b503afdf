format_version: 1
wrappers: [{name: cut-output, strength: 0.5}]
