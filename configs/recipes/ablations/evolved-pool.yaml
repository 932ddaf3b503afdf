# The same, with lineages that evolve as they are mastered.
extends: fixed-pool.yaml
pool: {scheduler: lineage, active: 16, block: 4, evolve_ahead: true}
evolve: {effort: low}
