# The recipe `hinted`, with only the test split. The other arms are compared with its stages, and most branch from them.
extends: hinted
tasks:
  builtin: {unseen_phrasing: 0, unseen_family: 0}
