"""The benchmark: its harness, its report, and a module for each group of cases."""
