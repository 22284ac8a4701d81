"""Pipeline steps, and the attempt tracking that makes each step idempotent."""
