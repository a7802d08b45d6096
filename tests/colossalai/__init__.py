"""These tests need the environment that `make test-colossalai` sets up, and never skip."""
