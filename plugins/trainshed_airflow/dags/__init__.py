"""The training, prediction and approval DAGs, and their trigger forms."""
