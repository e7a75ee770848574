"""From a traced JAX function to StableHLO. Importing a module of this package imports JAX."""
